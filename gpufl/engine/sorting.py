"""Sorts more rows than memory holds. It is quickest when they are nearly in order already."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np

from gpufl.model import blocks
from gpufl.model.arrays import Array
from gpufl.model.disk_arrays import is_long, long_zeros

_Item = TypeVar("_Item")
_SAMPLES_OF_A_BLOCK = 64
_MOST_HELD_BLOCKS = 8


class _Run(NamedTuple):
    """Some sorted rows."""

    first: int
    stop: int
    samples: Array  # Evenly spaced keys, from the first on.
    last_key: int


def sorted_by_key(
    source: Callable[[_Item], tuple[Array, Array]], items: Sequence[_Item], rows: int
) -> tuple[Array, Array]:
    """Return the keys in order, and their values. Rows with equal keys keep their order.

    `source` returns the keys and values of about a block of rows, in the same types for each item.
    All items together have at most so many `rows`.
    """

    def sorted_run(item: _Item) -> tuple[Array, Array]:
        return _sorted(*source(item))

    if len(items) <= 1:
        return sorted_run(items[0]) if items else (np.empty(0, np.int64), np.empty(0, np.int32))
    step = -(-blocks.BLOCK_ROWS // _SAMPLES_OF_A_BLOCK)
    columns: list[Array] = []
    runs, done = [], 0
    for keys, values in blocks.in_turn(sorted_run, items):
        columns = columns or [long_zeros(rows, each.dtype) for each in (keys, values)]
        if len(keys):
            runs.append(run := _Run(done, done + len(keys), keys[::step].copy(), int(keys[-1])))
            columns[0][done : run.stop], columns[1][done : run.stop], done = keys, values, run.stop
    keys, values = (each[:done] for each in columns)
    if all(one.last_key <= int(later.samples[0]) for one, later in pairwise(runs)):
        return keys, values
    return _merged(keys, values, runs)


def sorted_blocks(
    source: Callable[[_Item], tuple[Array, Array]], items: Sequence[_Item], rows: int
) -> Iterator[tuple[Array, Array]]:
    """Yield what sorted_by_key() returns, some rows at a time and never cut between equal keys.

    Mostly the keys of only a few items overlap, and then nothing needs to go to the disk.
    """
    spans = [
        (at, int(keys.min()), int(keys.max()), len(keys))
        for at, (keys, _) in enumerate(map(source, items if is_long(rows) else ()))
        if len(keys)
    ]
    numbers, low, high, sizes = (
        np.array(sorted(spans, key=itemgetter(1)), np.int64).reshape(-1, 4).T
    )
    overlapping = (sizes[(low <= key) & (key <= high)].sum() for key in low)
    if not spans or max(overlapping) > _MOST_HELD_BLOCKS * blocks.BLOCK_ROWS:
        keys, values = sorted_by_key(source, items, rows)
        yield from ((keys[at], values[at]) for at in whole_key_blocks(keys))
        return
    held: dict[int, tuple[Array, Array]] = {}
    for number, limit in zip_longest(numbers.tolist(), low[1:]):
        held[number], parts = _sorted(*source(items[number])), []
        for at, (keys, values) in sorted(held.items()):
            cut = len(keys) if limit is None else int(np.searchsorted(keys, limit))
            parts.append((keys[:cut], values[:cut]))
            held[at] = keys[cut:], values[cut:]
        held = {at: rest for at, rest in held.items() if len(rest[0])}
        keys, values = _sorted(*map(np.concatenate, zip(*parts, strict=True)))
        yield from ((keys[at], values[at]) for at in whole_key_blocks(keys))


def in_order(keys: Array) -> Array:
    """Do what np.sort() does."""
    if blocks.ascends(keys):
        return keys
    nothing = np.broadcast_to(np.int8(0), len(keys))
    return sorted_by_key(lambda at: (keys[at], nothing[at]), blocks.blocks(len(keys)), len(keys))[0]


def whole_key_blocks(keys: Array) -> Iterator[slice]:
    """Cut sorted keys into blocks, but never between equal keys."""
    first = 0
    while first < len(keys):
        last = keys[min(first + blocks.BLOCK_ROWS, len(keys)) - 1]
        yield slice(first, first := int(np.searchsorted(keys, last, "right")))


def _sorted(keys: Array, values: Array) -> tuple[Array, Array]:
    if not (keys[1:] < keys[:-1]).any():
        return keys, values
    order = np.argsort(keys, kind="stable")
    return keys.take(order), values.take(order)


def _merged(keys: Array, values: Array, runs: Sequence[_Run]) -> tuple[Array, Array]:
    """Cut all runs at the same keys into buckets of about a block, and sort each bucket."""
    samples = np.sort(np.concatenate([run.samples for run in runs]))
    limits = np.unique(samples[_SAMPLES_OF_A_BLOCK::_SAMPLES_OF_A_BLOCK])
    # Each bucket has some slices of the runs, and so many rows.
    buckets: list[list[slice]] = [[] for _ in range(len(limits) + 1)]
    sizes = np.zeros(len(buckets), np.int64)
    for run in runs:
        cuts = np.searchsorted(keys[run.first : run.stop], limits) + run.first
        cuts = np.concatenate([[run.first], cuts, [run.stop]])
        sizes += (own := np.diff(cuts))
        for at in np.flatnonzero(own).tolist():
            buckets[at].append(slice(cuts[at], cuts[at + 1]))
    stops = np.cumsum(sizes)
    merged = long_zeros(len(keys), keys.dtype), long_zeros(len(keys), values.dtype)

    def sort(at: int) -> None:
        joined = (np.concatenate([each[part] for part in buckets[at]]) for each in (keys, values))
        place = slice(stops[at] - sizes[at], stops[at])
        merged[0][place], merged[1][place] = _sorted(*joined)

    blocks.in_threads(sort, np.flatnonzero(sizes).tolist(), len(buckets))
    return merged
