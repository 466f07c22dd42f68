"""Works on long arrays a block at a time, on several threads.

A block's temporary arrays stay in the cache, and their size does not grow with the capture.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from gpufl.model.arrays import Array
from gpufl.model.workers import cores

BLOCK_ROWS = 1 << 17
# More threads would mostly wait for the interpreter's lock, and each holds a block's arrays.
_MOST_THREADS = 6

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


def filled(function: Callable[[slice], Array], rows: int, dtype: np.typing.DTypeLike) -> Array:
    """Return an array with a value for each row, which `function` computes for each block."""
    values = np.empty(rows, dtype)
    in_blocks(lambda block: np.copyto(values[block], function(block), "unsafe"), rows)
    return values


def rows_where(test: Callable[[slice], Array], rows: int) -> Array:
    """Return the indices of the rows that pass a test, which gives a mask for each block."""
    found = in_blocks(lambda block: np.flatnonzero(test(block)) + block.start, rows)
    return np.concatenate([np.empty(0, np.intp), *found])
