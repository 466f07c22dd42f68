"""Indexes that find a process's rows by their ids or by their times."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from gpufl.model.arrays import Array, expand_ranges, run_starts
from gpufl.model.blocks import blocks, filled, in_threads
from gpufl.model.rows import Rows

# A join puts these in place of a null id on its two sides, so that null matches nothing.
NULL_ID, NULL_WANTED_ID = -1, -2
# A direct table beats a binary search while the ids span at most this many for each one wanted.
_SPARSEST = 32
_ZONE_ROWS = 4096


class IdIndex:
    """Finds rows by id. It is quickest when the ids ascend, as correlation ids nearly do."""

    def __init__(
        self, ids: Array, usable: Callable[[slice], Array] | None = None, ties: Array | None = None
    ) -> None:
        """`usable` returns a mask of the rows in a block that may be found.

        Of the rows that share an id, the one with the least value in `ties` is found, or the first.
        """
        mask = filled(usable or (lambda _: np.array(True)), len(ids), np.bool_)
        parts = blocks(len(ids))
        firsts = [0, *accumulate(int(np.count_nonzero(mask[block])) for block in parts)]
        rows, keys = np.empty(firsts[-1], np.int32), np.empty(firsts[-1], ids.dtype)

        def fill(at: int) -> None:
            own, place = np.flatnonzero(mask[parts[at]]), slice(firsts[at], firsts[at + 1])
            rows[place], keys[place] = own + parts[at].start, ids[parts[at]].take(own)

        in_threads(fill, range(len(parts)), len(parts))
        if (keys[1:] <= keys[:-1]).any():
            order = np.argsort(keys, kind="stable")
            if ties is not None and len(run_starts(keys[order])) < len(keys):
                order = np.lexsort((ties[rows], keys))
            keys, rows = keys[order], rows[order]
            first = np.append(True, keys[1:] != keys[:-1])
            keys, rows = keys[first], rows[first]
        self._keys, self._rows = keys, rows

    def find(self, wanted: Array) -> Array:
        """Return the row of each id, or -1."""
        if not len(self._keys):
            return np.full(len(wanted), -1, np.int32)
        keys = self._keys.astype(np.promote_types(self._keys.dtype, wanted.dtype), copy=False)
        return filled(lambda block: self._find(keys, wanted[block]), len(wanted), np.int32)

    def _find(self, keys: Array, wanted: Array) -> Array:
        wanted = wanted.astype(keys.dtype, copy=False)
        low, high = wanted.min(), wanted.max()
        near = slice(np.searchsorted(keys, low), np.searchsorted(keys, high, "right"))
        keys, rows = keys[near], self._rows[near]
        if not len(keys):
            return np.full(len(wanted), -1)
        if (span := int(high) - int(low)) < _SPARSEST * len(wanted):
            table = np.full(span + 1, -1, np.int32)
            table[(keys - low).astype(np.intp)] = rows
            in_table: Array = table.take(wanted - low)
            return in_table
        places = np.searchsorted(keys, wanted)
        found = keys.take(places, mode="clip") == wanted
        return np.where(found, rows.take(places, mode="clip"), -1)


class TimeIndex:
    """Finds the calls or the ranges of a period, without a pass over all of them.

    It keeps the earliest start and a bound on the latest end for each zone of neighbouring rows.
    Rows are nearly in order of time, so a period touches few zones.
    """

    def __init__(self, rows: Rows) -> None:
        self._rows, self._firsts = rows, np.arange(0, len(rows), _ZONE_ROWS)
        self._earliest = np.minimum.reduceat(rows.start, self._firsts)
        latest, longest = (
            np.maximum.reduceat(each, self._firsts).clip(0).astype(np.uint64)
            for each in (rows.start, rows.duration)
        )
        # The sum is unsigned, so that a damaged time cannot overflow it.
        self._latest = latest + longest

    def during(self, start: int, end: int) -> tuple[Array, Array]:
        """Return the rows that overlap the period, and how long each overlaps it."""
        firsts = self._firsts[(self._earliest < end) & (self._latest > np.uint64(start))]
        rows = expand_ranges(firsts, np.minimum(firsts + _ZONE_ROWS, len(self._rows)))
        begun, ended = self._rows.times(rows)
        inside = np.flatnonzero((begun < end) & (ended > start))
        return rows[inside], np.minimum(ended[inside], end) - np.maximum(begun[inside], start)
