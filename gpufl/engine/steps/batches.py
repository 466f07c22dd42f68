"""Measures every step of a run that has too many to hold, a batch of them at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.steps.measuring import measure
from gpufl.engine.steps.sample import subset
from gpufl.engine.steps.types import StepBounds, Steps, Turns, launch_order
from gpufl.model.arrays import Array
from gpufl.model.blocks import GrowingColumns, blocks
from gpufl.model.rows import Rows

BATCH_TURNS = 1 << 18
_MARGIN = 2  # A turn's start depends on those before it, and one at an edge is judged otherwise.


def measure_in_batches(process: ProcessRows, turns: Turns) -> Iterator[tuple[Steps, Array]]:
    """Yield the steps of each batch with some neighbours, and a mask of the batch's own.

    What is usual for a step is judged within its batch.
    """
    (by_id, cuts, declared), count = turns, len(turns.cuts) - 1
    tables = (*WORK_TABLES, "host_calls") if by_id else WORK_TABLES
    spans = {table: _Spans(process.rows[table], by_id) for table in tables}
    batches, reach_ns = -(-count // BATCH_TURNS), 0
    for first, stop in pairwise(count * at // batches for at in range(batches + 1)):
        low, high = max(first - _MARGIN, 0), min(stop + _MARGIN, count)
        orders = int(cuts[low]) if low else 0, int(cuts[high]) if high < count else NEVER
        part = ProcessRows(process.whole, process.index)
        part.rows = process.rows | {table: each.around(*orders) for table, each in spans.items()}
        own_declared = None if declared is None else declared[low:high]
        if steps := measure(part, by_id, cuts[low : high + 1], own_declared):
            is_own = (steps.first >= int(cuts[first])) & (steps.first < int(cuts[stop]))
            # Work of a much earlier turn may still have run.
            steps.start, steps.end = (each.clip(reach_ns) for each in (steps.start, steps.end))
            reach_ns = int(steps.end.max(where=is_own, initial=reach_ns))
            yield steps, is_own


def step_bounds(process: ProcessRows, turns: Turns) -> StepBounds | None:
    """Return the bounds of every step, which are on the disk if they are many."""
    columns, reach_ns = GrowingColumns(len(turns.cuts), *[np.int64] * 4), 0
    for steps, is_own in measure_in_batches(process, turns):
        # A call of a much earlier turn may still have run.
        start, end = (each[is_own].clip(reach_ns) for each in (steps.host_start, steps.host_end))
        columns.add(steps.first[is_own], steps.stop[is_own], start, end)
        reach_ns = int(end.max(initial=reach_ns))
    bounds = StepBounds(turns.by_id, *columns.finish())
    return bounds if len(bounds.first) else None


class _Spans:
    """Knows which part of the launch order each block of a table's rows spans."""

    def __init__(self, rows: Rows, by_id: bool) -> None:
        self._rows, self._blocks = rows, blocks(len(rows))
        orders = (launch_order(rows, by_id, block) for block in self._blocks)
        self._spans = [(int(order.min()), int(order.max())) for order in orders]

    def around(self, low: int, high: int) -> Rows:
        """Return a run of the rows that has all from `low` up to `high` in launch order."""
        pairs = zip(self._blocks, self._spans, strict=True)
        near = [block for block, (least, most) in pairs if least < high and most >= low]
        return subset(self._rows, slice(near[0].start, near[-1].stop) if near else slice(0, 0))
