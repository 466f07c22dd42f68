"""Works on long arrays a block at a time, on several threads.

A block's temporary arrays stay in the cache, and their size does not grow with the capture.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.disk_arrays import is_long, long_zeros
from gpufl.model.workers import cores

BLOCK_ROWS = 1 << 17
# More threads would mostly wait for the interpreter's lock, and each holds a block's arrays.
_MOST_THREADS = 6
_ITEMS_IN_A_TURN = 2 * _MOST_THREADS

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def blocks(rows: int) -> list[slice]:
    return [slice(at, min(at + BLOCK_ROWS, rows)) for at in range(0, rows, BLOCK_ROWS)]


def in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], count: int
) -> list[_Result]:
    """Do what map() does for about `count` items, in threads that end before this returns.

    An item is drawn only when a thread is free, so a generator's arrays do not pile up as they
    would in a ThreadPoolExecutor.
    """
    if count <= 1 or (threads := min(cores(), _MOST_THREADS, count)) == 1:
        return list(map(function, items))
    numbered, lock = enumerate(items), threading.Lock()
    results: dict[int, _Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        try:
            while not errors:
                with lock:
                    taken = next(numbered, None)
                if taken is None:
                    return
                results[taken[0]] = function(taken[1])
        except BaseException as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # No more threads can be started.
        for _ in range(threads - 1):
            (helper := threading.Thread(target=work)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[at] for at in range(len(results))]


def in_blocks(function: Callable[[slice], _Result], rows: int) -> list[_Result]:
    return in_threads(function, each := blocks(rows), len(each))


def in_turn(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Do what in_threads() does, but hold only a few results at a time."""
    for at in range(0, len(items), _ITEMS_IN_A_TURN):
        yield from in_threads(function, some := items[at : at + _ITEMS_IN_A_TURN], len(some))


def filled(function: Callable[[slice], Array], rows: int, dtype: np.typing.DTypeLike) -> Array:
    """Return an array with a value for each row, which `function` computes for each block."""
    values = long_zeros(rows, dtype)

    def fill(block: slice) -> None:
        values[block] = function(block)

    in_blocks(fill, rows)
    return values


def looked_up(table: Array, codes: Array) -> Array:
    """Return `table[codes]`, however many the codes are."""
    if not is_long(len(codes)):
        return table.take(codes)
    return filled(lambda block: table.take(codes[block]), len(codes), table.dtype)


class GrowingColumns:
    """Columns that are appended to, and that move to the disk once they are long."""

    def __init__(self, expected_rows: int, *dtypes: np.typing.DTypeLike) -> None:
        """Room that stays unused costs nothing, and too little room costs a copy."""
        self._room, self._rows = expected_rows, 0
        self._held = [[np.empty(0, dtype)] for dtype in dtypes]
        self._long: list[Array] = []

    def add(self, *parts: Array) -> None:
        first, stop = self._rows, self._rows + len(parts[0])
        if is_long(stop) and (self._held or stop > self._room):
            self._room = self._room if stop <= self._room else 4 * stop
            so_far = self.finish()
            self._long = [long_zeros(self._room, each.dtype) for each in so_far]
            for long, each in zip(self._long, so_far, strict=True):
                long[:first] = each
        for held, part in zip(self._held, parts, strict=False):
            held.append(part.astype(held[0].dtype, copy=False))
        for long, part in zip(self._long, parts, strict=False):
            long[first:stop] = part
        self._rows = stop

    def finish(self) -> list[Array]:
        columns = [*map(np.concatenate, self._held), *(each[: self._rows] for each in self._long)]
        self._held.clear()
        return columns


def joined(parts: Iterable[Array], most_rows: int, dtype: np.typing.DTypeLike) -> Array:
    """Concatenate arrays as they come, on the disk once they are long."""
    column = GrowingColumns(most_rows, dtype)
    for part in parts:
        column.add(part)
    return column.finish()[0]


def end_to_end(*arrays: Array) -> Array:
    """Concatenate arrays of any length."""
    return joined(arrays, sum(map(len, arrays)), np.result_type(*(each.dtype for each in arrays)))


def ascends(values: Array, strictly: bool = False) -> bool:
    falls = np.less_equal if strictly else np.less
    overlapping = (values[block.start : block.stop + 1] for block in blocks(len(values)))
    return not any(falls(own[1:], own[:-1]).any() for own in overlapping)


def running_sum(amounts: Array) -> Array:
    """Return the sum of the amounts before each row, and last the sum of all."""
    passed = long_zeros(len(amounts) + 1, np.int64)
    for block in blocks(len(amounts)):
        own = np.cumsum(amounts[block], dtype=np.int64)
        passed[block.start + 1 : block.stop + 1] = own + passed[block.start]
    return passed


def collected(function: Callable[[slice], Array], rows: int, dtype: np.typing.DTypeLike) -> Array:
    """Concatenate what `function` returns for each block, which is at most as long as that."""
    return joined(in_turn(function, blocks(rows)), rows, dtype)


def rows_where(test: Callable[[slice], Array], rows: int) -> Array:
    """Return the indices of the rows that pass a test, which gives a mask for each block."""
    return collected(lambda block: np.flatnonzero(test(block)) + block.start, rows, np.intp)
