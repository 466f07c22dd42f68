"""Joins one process's work to its launch calls, calls to ranges, and ranges to their parents."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.row_index import IdIndex, TimeIndex
from gpufl.model.arrays import Array, split
from gpufl.model.blocks import GrowingColumns, blocks, end_to_end, in_turn
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.rows import Rows

WORK_TABLES = ("kernels", "memcpys", "memsets")


_MEMORY_CALL = re.compile(
    "Malloc|Alloc|Free|Host(?:Unr|R)egister|Mem(?:Create|Release|Map|Unmap|SetA)"
)


def call_kind(name: str) -> str:
    """Return "launch", "sync", "copy", "memory" or "load".

    Fills and prefetches count as "copy". A "memory" call allocates or frees, and a "load" readies
    a module, a library or a graph.
    """
    if "Synchronize" in name:
        return "sync"
    if _MEMORY_CALL.search(name):
        return "memory"
    if "Load" in name or "Instantiate" in name:
        return "load"
    return "copy" if any(verb in name for verb in ("Memcpy", "Memset", "Prefetch")) else "launch"


def makes_work(name: str) -> bool:
    return call_kind(name) in ("launch", "copy")


def launch_calls(tables: Mapping[str, Rows], making_work: Array) -> dict[str, Array]:
    """Return, for each row of one process's work tables, the row of its launch call or -1.

    `making_work` is a mask of the templates of `host_calls` that can launch work. A runtime call
    and the driver call inside it share a correlation id, and the outer one counts.
    """
    calls = tables["host_calls"]
    by_id = IdIndex(
        calls,
        "correlation_id",
        usable=lambda block: making_work.take(calls.template[block]) & (calls.start[block] > 0),
        ties=calls.start,
    )
    return {name: by_id.find(tables[name], "correlation_id") for name in WORK_TABLES}


@dataclass
class Ownership:
    """Which ranges own which host calls, and so the work that those launched.

    A range owns the calls that began inside it on its thread, or with `all_threads` on any thread.
    Listing every pair would be too slow. But once a block's calls are in order of thread and time,
    a range owns one unbroken run of them on each thread. Cutting the calls wherever such a run
    starts or stops gives segments, whose calls all have the same owners. Sums are made by segment.
    """

    segments: int  # How many segments there are.
    segment: Array  # Each call's segment, and a last entry of `segments` for the call row -1.
    # These three have an entry for each run: that range owns the segments from first up to stop.
    range: Array
    first: Array
    stop: Array
    # The runs and the segments of each block of calls. No run reaches into another block.
    parts: list[tuple[slice, slice]]

    def owned_segments(self, ranges: Array) -> Array:
        """Take a mask of ranges, and return a mask of the segments that they own."""
        owned = long_zeros(self.segments + 1, np.bool_)
        for runs, own in self.parts:
            chosen = ranges.take(self.range[runs])
            first, stop = (each[runs][chosen] - own.start for each in (self.first, self.stop))
            owned[own] = intervals.mask(first, stop, own.stop - own.start)
        return owned


def find_ownership(calls: Rows, ranges: Rows) -> Ownership:
    segment = long_zeros(len(calls) + 1, np.int32)
    index = TimeIndex(ranges)
    threads, code_of = np.unique(calls.shared("thread"), return_inverse=True)
    code_of = code_of.astype(np.min_scalar_type(len(threads)))

    def of_block(block: slice) -> tuple[int, Array, Array]:
        """Number a block's segments from 0. Return their count, each call's, and the runs."""
        times = calls.start[block]
        near = index.during(int(times.min()), min(int(times.max()) + 1, intervals.NEVER))[0]
        (start, end), thread = ranges.times(near), ranges.values("thread", near)
        all_threads = ranges.values("all_threads", near) != 0
        everywhere, bound = np.flatnonzero(all_threads), np.flatnonzero(~all_threads)
        on_thread = {number: bound[rows] for number, rows in split(thread[bound])}
        count, own, runs = 0, np.empty(len(times), np.int32), []
        for code, rows in split(code_of.take(calls.template[block])):
            if ((own_times := times[rows])[1:] < own_times[:-1]).any():
                rows = rows[np.argsort(own_times, kind="stable")]
                own_times = times[rows]
            owners = np.concatenate([on_thread.get(int(threads[code]), bound[:0]), everywhere])
            owners = owners[(start[owners] <= own_times[-1]) & (end[owners] > own_times[0])]
            first = np.searchsorted(own_times, start[owners])
            stop = np.searchsorted(own_times, end[owners])
            owners, first, stop = np.array([near[owners], first, stop])[:, first < stop]
            is_edge = np.zeros(len(rows) + 1, np.bool_)
            is_edge[first] = is_edge[stop] = is_edge[0] = is_edge[-1] = True
            edges = np.flatnonzero(is_edge)
            numbers = np.arange(count, count + len(edges) - 1, dtype=np.int32)
            own[rows] = np.repeat(numbers, np.diff(edges))
            runs.append([owners, *(np.searchsorted(edges, each) + count for each in (first, stop))])
            count += len(numbers)
        return count, own, np.concatenate(runs, axis=1, dtype=np.int32)

    count, done, parts = 0, 0, []
    runs, each = GrowingColumns(2 * len(ranges), *[np.int32] * 3), blocks(len(calls))
    for block, (more, own, found) in zip(each, in_turn(of_block, each), strict=True):
        segment[block] = own + count
        found[1:] += count
        runs.add(*found)
        parts.append((slice(done, done := done + found.shape[1]), slice(count, count + more)))
        count += more
    segment[-1] = count
    owner, first, stop = runs.finish()
    return Ownership(count, segment, owner, first, stop, parts)


def parent_rows(ranges: Rows) -> Array:
    """Return a row of each range's parent, or -1. A range that spans windows has several rows."""
    return IdIndex(ranges, "range_id").find(ranges, "parent_id")


def with_descendants(parents: Array, marked: Array) -> Array:
    """Return the mask of ranges, with every range added that lies in a marked one at any depth."""
    marked, above = (
        end_to_end(marked, np.array([False])),
        end_to_end(parents, np.full(1, -1, parents.dtype)),
    )
    # Each turn looks twice as far up. The turns are limited, since a damaged file may hold a cycle.
    for _ in range(len(marked).bit_length()):
        marked |= marked[above]
        above = above[above]
        if above.max() < 0:
            break
    return marked[:-1]
