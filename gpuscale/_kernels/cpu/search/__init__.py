"""The parts of the search in `screen.py`."""
