"""Which of a process's ranges own which host calls, and so the work that those launched.

A range owns the calls that began inside it on its thread, or on any thread if it says so. With the
calls of a block in order of thread and time, that is one slice for each thread. The calls between
two neighbouring ends of slices have the same owners, and are called a segment.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.launches import NO_KEY, NO_WANTED_KEY
from gpufl.engine.row_index import IdIndex, TimeIndex
from gpufl.model.arrays import Array, split
from gpufl.model.blocks import blocks, in_blocks
from gpufl.model.rows import Rows


@dataclass
class Ownership:
    segments: int
    segment: Array  # each call's. The last entry is `segments`, for the -1 of work with no call
    range: Array  # for each slice of segments, its row of `ranges`
    first: Array
    stop: Array

    def owned_segments(self, ranges: Array) -> Array:
        """Marks those that the marked ranges own."""
        chosen = ranges[self.range]
        return intervals.mask(self.first[chosen], self.stop[chosen], self.segments + 1)


def ownership(calls: Rows, ranges: Rows) -> Ownership:
    segment = np.zeros(len(calls) + 1, np.int32)
    index, (start, end) = TimeIndex(ranges), ranges.times()
    thread, shared = ranges.values("thread"), ranges.values("all_threads") != 0
    threads, code_of = np.unique(calls.shared("thread"), return_inverse=True)
    code_of = code_of.astype(np.min_scalar_type(len(threads)))

    def of_block(block: slice) -> tuple[int, Array]:
        times = calls.start[block]
        near = index.during(int(times.min()), min(int(times.max()) + 1, intervals.NEVER))[0]
        everywhere, bound = near[shared[near]], near[~shared[near]]
        on_thread = {number: bound[rows] for number, rows in split(thread[bound])}
        count, slices = 0, []
        for code, rows in split(code_of.take(calls.template[block])):
            if ((own := times[rows])[1:] < own[:-1]).any():
                rows = rows[np.argsort(own, kind="stable")]
                own = times[rows]
            mine = np.concatenate([on_thread.get(int(threads[code]), bound[:0]), everywhere])
            mine = mine[(start[mine] <= own[-1]) & (end[mine] > own[0])]
            first, stop = np.searchsorted(own, start[mine]), np.searchsorted(own, end[mine])
            mine, first, stop = np.array([mine, first, stop])[:, first < stop]
            is_edge = np.zeros(len(rows) + 1, np.bool_)
            is_edge[first] = is_edge[stop] = is_edge[0] = is_edge[-1] = True
            edges = np.flatnonzero(is_edge)
            numbers = np.arange(count, count + len(edges) - 1, dtype=np.int32)
            segment[block][rows] = np.repeat(numbers, np.diff(edges))
            slices.append([mine, *(np.searchsorted(edges, each) + count for each in (first, stop))])
            count += len(numbers)
        return count, np.concatenate(slices, axis=1, dtype=np.int32)

    count, slices = 0, [np.empty((3, 0), np.int32)]
    for block, (more, found) in zip(
        blocks(len(calls)), in_blocks(of_block, len(calls)), strict=True
    ):
        segment[block] += count
        found[1:] += count
        slices.append(found)
        count += more
    segment[-1] = count
    return Ownership(count, segment, *np.concatenate(slices, axis=1))


def parent_rows(ranges: Rows) -> Array:
    """For each range, a row of the range that it was opened in, or -1."""
    by_id = IdIndex(ranges.values("range_id", null=NO_KEY))
    return by_id.find(ranges.values("parent_id", null=NO_WANTED_KEY))


def with_descendants(parents: Array, marked: Array) -> Array:
    """Also marks the ranges that were opened, however deep, in the marked ones."""
    marked, above = np.append(marked, False), np.concatenate([parents, [-1]])
    # Each turn doubles the reach, and the count is fixed: a damaged file may hold a cycle.
    for _ in range(len(marked).bit_length()):
        marked |= marked[above]
        above = above[above]
        if above.max() < 0:
            break
    return marked[:-1]
