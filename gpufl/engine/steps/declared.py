"""Takes the steps that the program declared to torch.profiler, by calling its `step()`."""

from __future__ import annotations

import numpy as np

from gpufl.engine.joins import makes_work
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.sorting import sorted_by_key
from gpufl.engine.steps.types import Turns
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks, looked_up, rows_where, running_sum
from gpufl.model.disk_arrays import long_zeros

STEP_RANGE = "ProfilerStep#"


def declared_turns(process: ProcessRows) -> Turns | None:
    """Return a turn for each of the profiler's ranges in which work was launched, however few."""
    ranges, calls = process.ranges, process.calls
    named = process.templates_where("ranges", "name", lambda name: name.startswith(STEP_RANGE))
    if not named.any():
        return None
    start, end = ranges.times(rows_where(lambda at: named.take(ranges.template[at]), len(ranges)))
    start = np.unique(start)

    def with_ids(block: slice) -> tuple[Array, Array]:
        own = np.flatnonzero(calls.values("correlation_id", block) > 0)
        return calls.start[block][own], own + block.start

    begun, rows = sorted_by_key(with_ids, blocks(len(calls)), len(calls))
    at = np.searchsorted(begun, np.append(start, end.max()))
    launching = process.templates_where("host_calls", "name", makes_work)
    counts = np.diff(running_sum(looked_up(launching, calls.template[rows]))[at])
    # The profiler opens another range at the last step(), which holds only what follows the loop.
    if counts[:-1].any() and 2 * counts[-1] < counts[:-1][counts[:-1] > 0].min():
        counts[-1] = 0
    if not len(kept := np.flatnonzero(counts)):
        return None
    # Ids rise with time, though on several threads not strictly. A turn has the least that follow.
    ids = calls.values("correlation_id", rows)
    least = long_zeros(len(ids) + 1, np.int64)
    least[len(ids)] = int(ids.max()) + 1
    for block in reversed(blocks(len(ids))):
        least[block] = np.minimum.accumulate(ids[block][::-1])[::-1].clip(max=least[block.stop])
    return Turns(True, least[at[np.append(kept, kept[-1] + 1)]], start[kept])
