"""Merges neighbouring intervals into blocks, until few enough are left to draw."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufl.model.arrays import Array


@dataclass
class Blocks:
    """Each array has an entry per block, by row and time. The blocks of a row never overlap."""

    row: Array
    start_ns: Array
    duration_ns: Array
    busy_ns: Array  # How much of the block's duration its intervals cover.
    count: Array
    longest: Array  # The index of the block's longest interval.
    resolution_ns: int  # Intervals shorter than this may have been merged to save space.


class IntervalRows:
    """Intervals in the rows of a timeline, ordered by row and start. No time is negative."""

    def __init__(self, row: Array, start_ns: Array, end_ns: Array) -> None:
        self._row, self._start, self._end = row, start_ns, end_ns
        self._opens_row = np.diff(row, prepend=-1) != 0
        self._reach = np.empty_like(end_ns)  # The latest end so far in the row.
        edges = [*np.flatnonzero(self._opens_row), len(row)]
        for first, stop in pairwise(edges):
            np.maximum.accumulate(end_ns[first:stop], out=self._reach[first:stop])
        # An interval that overlaps an earlier one of its row always joins that one's block.
        self._overlaps_none = self._opens_row | (start_ns >= np.roll(self._reach, 1))

    def _opens_block(self, resolution_ns: int) -> Array:
        """Return a mask of the intervals that begin a block.

        Short intervals that start in the same cell of the time axis share a block.
        """
        if not resolution_ns:
            return np.asarray(self._overlaps_none)
        long = self._end - self._start >= resolution_ns
        cell = self._start // resolution_ns
        apart = long | np.roll(long, 1) | (cell != np.roll(cell, 1))
        return np.asarray(self._opens_row | (self._overlaps_none & apart))

    def _resolution_for(self, most: int) -> int:
        """Return the finest round resolution that leaves `most` blocks or fewer, or one a row."""
        if np.count_nonzero(self._overlaps_none) <= most:
            return 0
        latest = int(self._start.max())
        choices: list[int] = [digit * 10**power for power in range(19) for digit in (1, 2, 3, 5, 7)]
        choices = choices[: int(np.searchsorted(choices, latest, side="right")) + 1]

        def fits(resolution_ns: int) -> bool:
            return bool(np.count_nonzero(self._opens_block(resolution_ns)) <= most)

        return choices[bisect_left(choices, True, hi=len(choices) - 1, key=fits)]

    def merge(self, most: int) -> tuple[Blocks, Array]:
        """Return about `most` blocks or fewer, and the index of each interval's block."""
        resolution_ns = self._resolution_for(most)
        opens = self._opens_block(resolution_ns)
        first, block = np.flatnonzero(opens), np.cumsum(opens) - 1
        if not len(first):
            return Blocks(first, first, first, first, first, first, 0), block
        duration = self._end - self._start
        uncovered_from = np.where(self._overlaps_none, self._start, np.roll(self._reach, 1))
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
