"""Arithmetic on half-open intervals, which are given as an array of starts and one of ends."""

from __future__ import annotations

import numpy as np

from gpufl.model.arrays import Array, search_sorted

NEVER = 2**63 - 1  # This time is later than any other.


def union(start: Array, end: Array) -> tuple[Array, Array]:
    """Return the union as disjoint intervals in order. Intervals that touch are joined."""
    if not len(start):
        return start, end
    # Starts and ends can be sorted apart: which end belongs to which start changes no union.
    start, end = np.sort(start, kind="stable"), np.sort(end, kind="stable")
    breaks = start[1:] > end[:-1]
    return start[np.append(True, breaks)], end[np.append(breaks, True)]


def covered(start: Array, end: Array, reach: Array | None = None) -> int:
    """Return the length of the union, for intervals that are in order of their starts.

    `reach` is the running maximum of the ends, if the caller has it.
    """
    if not len(start):
        return 0
    reach = np.maximum.accumulate(end) if reach is None else reach
    gaps = start[1:] - reach[:-1]
    return int(reach[-1] - start[0] - np.maximum(gaps, 0, out=gaps).sum())


def overlap(start: Array, end: Array, begun: Array, ended: Array) -> Array:
    """Return how long each period from `start` to `end` overlaps the intervals, summed over them.

    It is quickest if the intervals from `begun` to `ended` are in order.
    """
    total = np.zeros(len(start), np.int64)
    for sign, edges in ((1, np.sort(begun, kind="stable")), (-1, np.sort(ended, kind="stable"))):
        # The overlap is a signed sum of the time that has passed since each edge. These running
        # sums overflow, but their differences are still exact.
        passed = np.append(0, np.cumsum(edges))
        for direction, times in ((sign, end), (-sign, start)):
            count = np.searchsorted(edges, times)
            total += direction * (count * times - passed[count])
    return total


def containing(points: Array, start: Array, end: Array) -> Array:
    """Return the index of the interval that holds each point, or -1. They must be a union()."""
    if not len(start):
        return np.full(len(points), -1)
    index = search_sorted(start, points, "right") - 1
    found: Array = np.where(points < end.take(index), index, -1)
    return found


def mask(start: Array, end: Array, length: int) -> Array:
    """Return a mask of the indices below `length` that lie in any interval."""
    start, end = union(start, end)
    edges = np.zeros(length + 1, np.int8)
    edges[start] += 1
    edges[end] -= 1
    return np.cumsum(edges[:-1], dtype=np.int8).astype(np.bool_)
