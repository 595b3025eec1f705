"""The algorithms, written once on top of the primitives. They take arrays lent by a Workspace."""
