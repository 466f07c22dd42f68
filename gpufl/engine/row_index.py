"""Finds rows by their ids."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import cast

import numpy as np

from gpufl.model.arrays import Array, expand_ranges, run_starts
from gpufl.model.blocks import blocks, filled, in_threads
from gpufl.model.rows import Rows

# Up to so many ids for each one wanted, a table of them all beats a binary search.
_SPARSEST = 32
_ZONE = 4096


class IdIndex:
    def __init__(
        self, ids: Array, usable: Callable[[slice], Array] | None = None, ties: Array | None = None
    ) -> None:
        """Of the rows that share an id, it finds the one with the least of `ties`, or the first."""
        marks = filled(usable or (lambda _: np.array(True)), len(ids), np.bool_)
        parts = blocks(len(ids))
        firsts = [0, *accumulate(int(np.count_nonzero(marks[block])) for block in parts)]
        rows, keys = np.empty(firsts[-1], np.int32), np.empty(firsts[-1], ids.dtype)

        def fill(at: int) -> None:
            own, place = np.flatnonzero(marks[parts[at]]), slice(firsts[at], firsts[at + 1])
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
        """The row of each id, or -1."""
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
            return cast(Array, table.take(wanted - low))
        places = np.searchsorted(keys, wanted)
        found = keys.take(places, mode="clip") == wanted
        return np.where(found, rows.take(places, mode="clip"), -1)


class TimeIndex:
    """The rows are nearly in order, so few zones hold any moment."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._firsts = rows, np.arange(0, len(rows), _ZONE)
        self._earliest = np.minimum.reduceat(rows.start, self._firsts)
        latest, longest = (
            np.maximum.reduceat(each, self._firsts).clip(0).astype(np.uint64)
            for each in (rows.start, rows.duration)
        )
        self._latest = latest + longest

    def during(self, start: int, end: int) -> tuple[Array, Array]:
        """The rows that overlap the period, and by how much."""
        firsts = self._firsts[(self._earliest < end) & (self._latest > np.uint64(start))]
        rows = expand_ranges(firsts, np.minimum(firsts + _ZONE, len(self._rows)))
        begun, ended = self._rows.times(rows)
        inside = np.flatnonzero((begun < end) & (ended > start))
        return rows[inside], np.minimum(ended[inside], end) - np.maximum(begun[inside], start)
