"""How long each kernel ran while an earlier kernel of its stream still did.

With programmatic dependent launch, a kernel starts early and then waits on the GPU for the kernel
before it. That wait is the first part of its duration, and the rest is its own time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.sorting import sorted_by_key, whole_key_blocks
from gpufl.model.arrays import Array, group, run_starts
from gpufl.model.blocks import blocks, filled, in_blocks
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.rows import Rows


class _Periods(NamedTuple):
    """Periods of time, in order of stream and then of start."""

    stream: Array
    start: Array
    end: Array

    def earlier_ends(self) -> tuple[Array, Array]:
        """Return the periods that overlap earlier ones of their stream, and the last such end."""
        same, reach, step = self.stream[1:] == self.stream[:-1], self.end, 1
        late = np.flatnonzero(same & (self.start[1:] < reach[:-1]))
        if not len(late):
            return late, late
        # This is a running maximum within each stream. Each turn doubles how far back it looks.
        while (
            later := (self.stream[step:] == self.stream[:-step]) & (reach[:-step] > reach[step:])
        ).any():
            reach = np.append(reach[:step], np.where(later, reach[:-step], reach[step:]))
            step *= 2
        late = np.flatnonzero(same & (self.start[1:] < reach[:-1]))
        return late + 1, reach[late]


def stream_waits(kernels: Rows) -> Array | None:
    """Return the wait of each of one process's kernels, or None if no kernel waited."""
    if len(kernels) < 2 or not kernels.has("stream"):
        return None
    waits = _Waits(kernels)
    hulls = in_blocks(waits.within_block, len(kernels))
    if len(hulls) > 1:
        waits.between_blocks(hulls)
    return waits.finish()


class _Waits:
    """Compares the kernels within each block, and then the few that overlap another block's time.

    A stream's hull in a block is the period from its first start to its last end there.
    """

    def __init__(self, kernels: Rows) -> None:
        self._kernels = kernels
        numbers, first = group(*map(kernels.shared, ("device", "context", "stream")))
        self._stream_count = len(first)
        self._streams = numbers.astype(np.min_scalar_type(len(first)))  # By template.
        self._in_graph = kernels.shared("graph_id") != 0
        # Zeros take no room until they are written to.
        self._waits = long_zeros(len(kernels), kernels.duration.dtype)
        self._on_branch = long_zeros(len(kernels), np.bool_)
        self._any = False

    def within_block(self, block: slice) -> _Periods:
        """Compare the block's kernels, and return each stream's hull."""
        periods = self._compare(block)[1]
        firsts = run_starts(periods.stream)
        ends = np.maximum.reduceat(periods.end, firsts)
        return _Periods(periods.stream[firsts], periods.start[firsts], ends)

    def between_blocks(self, hulls: list[_Periods]) -> None:
        """Compare the kernels that lie where the hulls of different blocks overlap."""
        kernels, joined = self._kernels, _Periods(*map(np.concatenate, zip(*hulls, strict=True)))
        order = np.lexsort((joined.start, joined.stream))
        ordered = _Periods(*(column[order] for column in joined))
        late, reach = ordered.earlier_ends()
        if not len(late):
            return
        # A kernel can meet another block's if it starts before the earlier hulls of its stream
        # have ended, or ends after the next one has begun.
        early_limit, late_limit = np.zeros_like(joined.start), joined.end.copy()
        early_limit[order[late]], late_limit[order[late - 1]] = reach, ordered.start[late]
        cuts = np.cumsum([len(hull.stream) for hull in hulls])[:-1]
        limits = np.split(np.array([early_limit, late_limit]), cuts, axis=1)

        def near_others(item: tuple[slice, _Periods, Array]) -> tuple[Array, Array]:
            block, hull, own_limits = item
            by_stream = np.zeros((2, self._stream_count), np.int64)
            by_stream[:, hull.stream] = own_limits
            stream, (start, end) = self._streams.take(kernels.template[block]), kernels.times(block)
            near = (start < by_stream[0].take(stream)) | (end > by_stream[1].take(stream))
            return start[near], np.flatnonzero(near) + block.start

        items = [
            (block, hull, own)
            for block, hull, own in zip(blocks(len(kernels)), hulls, limits, strict=True)
            if ((own[0] > hull.start) | (own[1] < hull.end)).any()
        ]
        starts, rows = sorted_by_key(near_others, items, len(kernels))
        carried = rows[:0]  # The kernel of each stream that has ended last so far.
        for block in whole_key_blocks(starts):
            compared, periods = self._compare(np.concatenate([carried, rows[block]]))
            by_end = np.lexsort((-periods.end, periods.stream))
            carried = compared[by_end[run_starts(periods.stream)]]

    def _compare(self, chosen: Array | slice) -> tuple[Array, _Periods]:
        """Note the waits that the chosen kernels cause each other. Return what _in_order() does."""
        ordered, periods = self._in_order(chosen)
        late, reach = periods.earlier_ends()
        if len(late):
            rows, start, end = ordered[late], periods.start[late], periods.end[late]
            self._waits[rows] = np.maximum(self._waits[rows], np.minimum(reach, end) - start)
            # A graph's parallel branches can share a stream's number. A node that ended while the
            # earlier kernel still ran cannot have waited for it, and so is on such a branch.
            in_graph = self._in_graph.take(self._kernels.template[rows])
            self._on_branch[rows[in_graph & (end < reach)]] = True
            self._any = True
        return ordered, periods

    def _in_order(self, chosen: Array | slice) -> tuple[Array, _Periods]:
        """Return the chosen kernels that have a length, by stream and start, and their periods."""
        kernels = self._kernels
        rows = np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
        template, (start, end) = kernels.template[chosen], kernels.times(chosen)
        columns = [rows, self._streams.take(template), start, end]
        usable = (start > 0) & (end > start)
        if not usable.all():
            columns = [each[usable] for each in columns]
        if self._stream_count > 1:
            order = np.argsort(columns[1], kind="stable")
            columns = [each.take(order) for each in columns]
        rows, stream, start, _ = columns
        if ((start[1:] <= start[:-1]) & (stream[1:] == stream[:-1])).any():
            # Of two kernels that start together, the one that was launched first is the earlier.
            order = np.lexsort((kernels.values("correlation_id", rows), start, stream))
            columns = [each.take(order) for each in columns]
        return columns[0], _Periods(*columns[1:])

    def finish(self) -> Array | None:
        waits, on_branch = self._waits, self._on_branch
        if self._any and on_branch.any():
            return filled(lambda block: waits[block] * ~on_branch[block], len(waits), waits.dtype)
        return waits if self._any else None
