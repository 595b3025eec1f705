"""The primitives. `portable` defines each one; `cpu` and `cuda` hold faster twins in same-named files."""
