"""Merges neighbouring intervals into blocks, until few enough are left to draw."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufl.model.arrays import Array


@dataclass
class Blocks:
    """Columns with an entry per block, ordered by row and time. Blocks of a row never overlap."""

    row: Array
    start_ns: Array
    duration_ns: Array
    busy_ns: Array  # how much of the duration its intervals cover
    count: Array
    longest: Array  # the index of its longest interval
    resolution_ns: int  # only intervals shorter than this were merged to save space


class Rows:
    """Intervals ordered by row and start, from time 0 on."""

    def __init__(self, row: Array, start_ns: Array, end_ns: Array) -> None:
        self._row, self._start, self._end = row, start_ns, end_ns
        self._opens_row = np.diff(row, prepend=-1) != 0
        self._reach = np.empty_like(end_ns)  # the latest end so far in the row
        edges = [*np.flatnonzero(self._opens_row), len(row)]
        for first, stop in pairwise(edges):
            np.maximum.accumulate(end_ns[first:stop], out=self._reach[first:stop])
        self._clear = self._opens_row | (start_ns >= np.roll(self._reach, 1))

    def _opens_block(self, resolution_ns: int) -> Array:
        if not resolution_ns:
            return np.asarray(self._clear)
        long = self._end - self._start >= resolution_ns
        cell = self._start // resolution_ns
        apart = long | np.roll(long, 1) | (cell != np.roll(cell, 1))
        return np.asarray(self._opens_row | (self._clear & apart))

    def _resolution_for(self, most: int) -> int:
        """About the finest that leaves at most `most` blocks, or one in each row."""
        if np.count_nonzero(self._clear) <= most:
            return 0
        latest = int(self._start.max())
        steps = [digit * 10**power for power in range(19) for digit in (1, 2, 3, 5, 7)]
        steps = steps[: int(np.searchsorted(steps, latest, side="right")) + 1]
        low, high = 0, len(steps) - 1
        while low < high:
            middle = (low + high) // 2
            if np.count_nonzero(self._opens_block(steps[middle])) <= most:
                high = middle
            else:
                low = middle + 1
        return int(steps[high])

    def merge(self, most: int) -> tuple[Blocks, Array]:
        """The blocks, and for each interval the index of its block."""
        resolution_ns = self._resolution_for(most)
        opens = self._opens_block(resolution_ns)
        first, block = np.flatnonzero(opens), np.cumsum(opens) - 1
        if not len(first):
            return Blocks(first, first, first, first, first, first, 0), block
        duration = self._end - self._start
        uncovered_from = np.where(self._clear, self._start, np.roll(self._reach, 1))
        is_longest = duration == np.maximum.reduceat(duration, first)[block]
        blocks = Blocks(
            row=self._row[first],
            start_ns=self._start[first],
            duration_ns=np.maximum.reduceat(self._end, first) - self._start[first],
            busy_ns=np.add.reduceat(self._reach - uncovered_from, first),
            count=np.diff(first, append=len(opens)),
            longest=np.maximum.reduceat(np.where(is_longest, np.arange(len(opens)), 0), first),
            resolution_ns=resolution_ns,
        )
        return blocks, block
