"""The wait that gpufl itself causes: CUPTI sets PC sampling up in a process's first launch call."""

from __future__ import annotations

import numpy as np

from gpufl.engine.launches import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.model.blocks import in_blocks

# A quicker call set nothing up: it is only the first of a recording window.
_SHORTEST_NS = 1_000_000


def setup_period(process: ProcessView) -> tuple[int, int] | None:
    """That call's start and end, if the process was sampled.

    The call need not have a kernel of its own: it may have been captured into a graph.
    """
    if "pcsampling" not in process.file.header["passes"]:
        return None
    calls = process.calls
    launching = process.passing("host_calls", "name", lambda name: call_kind(name) == "launch")

    def earliest(block: slice) -> list[int]:
        start = calls.start[block]
        rows = np.flatnonzero(launching.take(calls.template[block]) & (start > 0))
        return [block.start + int(rows[start[rows].argmin()])] if len(rows) else []

    rows = [row for found in in_blocks(earliest, len(calls)) for row in found]
    if not rows or calls.duration[first := min(rows, key=calls.start.item)] < _SHORTEST_NS:
        return None
    return int(calls.start[first]), int(calls.start[first] + calls.duration[first])
