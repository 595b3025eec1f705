"""Saving and loading. The format is described in docs/saving.md, and every release must read its past."""
