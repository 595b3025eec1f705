"""Keeping the first k (key, row) pairs seen so far, in a heap that has the last of them on top."""

from .jit import inlined, routine
from .pointers import Pointer


@inlined
def precedes(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@routine
def replace_worst(keys: Pointer, rows: Pointer, count: int, key: float, row: int) -> None:
    place = 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        child += child + 1 < count and precedes(keys[child], rows[child], keys[child + 1], rows[child + 1])
        if not precedes(key, row, keys[child], rows[child]):
            break
        keys[place], rows[place], place = keys[child], rows[child], child
    keys[place], rows[place] = key, row


@routine
def put_in_order(keys: Pointer, rows: Pointer, count: int) -> None:
    for last in range(count - 1, 0, -1):
        key, row, keys[last], rows[last] = keys[last], rows[last], keys[0], rows[0]
        replace_worst(keys, rows, last, key, row)
