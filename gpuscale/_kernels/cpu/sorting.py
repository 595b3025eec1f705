"""Sorting (key, row) pairs without branches that depend on the data."""

from .jit import routine
from .pointers import Pointer

_RUN = 32


@routine
def sort_pairs(keys: Pointer, rows: Pointer, count: int, spare_keys: Pointer, spare_rows: Pointer) -> None:
    """In place, by key and then by row. The rows are distinct."""
    for start in range(0, count, _RUN):  # in a short run, each pair goes straight to its rank
        stop = min(start + _RUN, count)
        for i in range(start, stop):
            key, row, place = keys[i], rows[i], start
            for j in range(start, stop):
                place += (keys[j] < key) | ((keys[j] == key) & (rows[j] < row))
            spare_keys[place], spare_rows[place] = key, row
    from_keys, from_rows, to_keys, to_rows = spare_keys, spare_rows, keys, rows
    run, in_spare = _RUN, True
    while run < count:
        for start in range(0, count, 2 * run):
            middle, stop = min(start + run, count), min(start + 2 * run, count)
            i, j = start, middle
            for place in range(start, stop):
                if i < middle and j < stop:
                    right = (from_keys[j] < from_keys[i]) | (
                        (from_keys[j] == from_keys[i]) & (from_rows[j] < from_rows[i])
                    )
                else:
                    right = j < stop
                source = i + (j - i) * right
                to_keys[place], to_rows[place] = from_keys[source], from_rows[source]
                i, j = i + (not right), j + right
        from_keys, from_rows, to_keys, to_rows = to_keys, to_rows, from_keys, from_rows
        run, in_spare = 2 * run, not in_spare
    for i in range(count if in_spare else 0):
        keys[i], rows[i] = spare_keys[i], spare_rows[i]
