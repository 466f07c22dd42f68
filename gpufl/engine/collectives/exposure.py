"""How much of a communication kernel's time no computing kernel hides."""

from __future__ import annotations

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_by_key
from gpufl.model.arrays import Array, search_sorted, split
from gpufl.model.blocks import blocks
from gpufl.model.names.families import is_communication


def exposed_times(process: ProcessView, rows: Array) -> Array:
    """Return the exposed time of each of these kernels, within the selected period.

    Where two of them run at once, the time counts for the one that began first.
    """
    kernels, exposed = process.rows["kernels"], np.zeros(len(rows), np.int64)
    computes = ~process.templates_where("kernels", "symbol", is_communication)
    for device, own in split(kernels.values("device", rows)):
        own = own[np.argsort(kernels.start[rows[own]], kind="stable")]
        start, end = map(process.clipped, kernels.times(rows[own]))
        start[1:] = np.maximum(start[1:], np.maximum.accumulate(end[:-1]))
        own, start, end = (each[start < end] for each in (own, start, end))
        if len(own):
            hiding = computes & (kernels.shared("device") == device)
            exposed[own] = end - start - _busy_time(process, hiding, start, end)
    return exposed


def _busy_time(process: ProcessView, templates: Array, start: Array, end: Array) -> Array:
    """Return how long any kernel of those templates ran in each of the disjoint periods."""
    kernels, next_start = process.rows["kernels"], np.append(start, intervals.NEVER)

    def of_block(block: slice) -> tuple[Array, Array]:
        begun, ended = kernels.times(block)
        near = next_start.take(search_sorted(end, begun, "right")) < ended
        near &= templates.take(kernels.template[block]) & (begun < ended)
        return begun[near], ended[near]

    starts, ends = sorted_by_key(of_block, blocks(len(kernels)), len(kernels))
    busy_ns, reach = np.zeros(len(start), np.int64), 0
    for block in blocks(len(starts)):
        # Earlier blocks have counted the time up to `reach`.
        begun, ended = intervals.union(starts[block].clip(reach), ends[block].clip(reach))
        reach = int(ended[-1])
        near = slice(np.searchsorted(end, begun[0]), np.searchsorted(start, reach))
        busy_ns[near] += intervals.overlap(start[near], end[near], begun, ended)
    return busy_ns
