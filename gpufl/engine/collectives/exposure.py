"""How much of a communication kernel's time no computing kernel hides."""

from __future__ import annotations

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array, split
from gpufl.model.blocks import in_blocks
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
            busy = _busy_during(process, hiding, start, end)
            exposed[own] = end - start - intervals.overlap(start, end, *busy)
    return exposed


def _busy_during(
    process: ProcessView, templates: Array, start: Array, end: Array
) -> tuple[Array, Array]:
    """Return the union of the kernels of those templates that reach into the disjoint periods."""
    kernels = process.rows["kernels"]

    def of_block(block: slice) -> Array:
        begun, ended = kernels.times(block)
        near = np.append(start, intervals.NEVER).take(np.searchsorted(end, begun, "right")) < ended
        near &= templates.take(kernels.template[block])
        return np.array(intervals.union(begun[near], ended[near]))

    return intervals.union(*np.concatenate(in_blocks(of_block, len(kernels)), axis=1))
