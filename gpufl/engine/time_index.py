"""Finds the calls or the ranges of a period, without a pass over all of them."""

from __future__ import annotations

import numpy as np

from gpufl.model.arrays import Array, spans
from gpufl.model.rows import Rows

_ZONE = 4096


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
        rows = spans(firsts, np.minimum(firsts + _ZONE, len(self._rows)))
        begun, ended = self._rows.times(rows)
        inside = np.flatnonzero((begun < end) & (ended > start))
        return rows[inside], np.minimum(ended[inside], end) - np.maximum(begun[inside], start)
