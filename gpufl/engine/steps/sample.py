"""Picks a bounded sample of steps, and copies their rows so that they can be reduced again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.steps.types import Steps, launch_order
from gpufl.model.arrays import Array
from gpufl.model.blocks import rows_where
from gpufl.model.rows import Rows

# The sample is this many runs of neighbouring steps. A run shows what happens only now and then.
_RUNS = 8
_LEAST_STEPS = 3


def spread_sample(steps: Steps, chosen: Array, launches: int) -> Array:
    """Return a mask of some of the chosen steps, with about this many launches in all."""
    numbers = np.flatnonzero(chosen)
    wanted = max(int(launches / max(steps.launches[numbers].mean(), 1)), _LEAST_STEPS)
    if len(numbers) <= wanted:
        return chosen
    runs = min(max(wanted // 8, 1), _RUNS)
    length = wanted // runs
    firsts = (np.arange(runs) * 2 + 1) * (len(numbers) - length) // (2 * runs)
    sample = np.zeros(len(steps), np.bool_)
    sample[numbers[firsts[:, None] + np.arange(length)]] = True
    return sample


def rows_around(tables: dict[str, Rows], steps: Steps, chosen: Array) -> dict[str, Rows]:
    """Return the rows of the chosen steps and their neighbours, which bound the gaps between."""
    near = np.convolve(chosen, np.ones(3, np.bool_))[1:-1]
    in_order = intervals.union(steps.first[near], steps.stop[near])
    in_time = intervals.union(
        np.minimum(steps.host_start, steps.start)[near], np.maximum(steps.host_end, steps.end)[near]
    )
    if chosen[0]:  # What precedes the loop is its neighbour too.
        in_order[0][0] = in_time[0][0] = 0

    def of_table(table: str, rows: Rows) -> Rows:
        def is_near(block: slice) -> Array:
            if table in WORK_TABLES or (table == "host_calls" and steps.by_id):
                order = launch_order(rows, steps.by_id, block)
                return _overlapping(order, order, *in_order)
            return _overlapping(*rows.times(block), *in_time)

        return subset(rows, rows_where(is_near, len(rows)))

    return {table: of_table(table, rows) for table, rows in tables.items()}


def _overlapping(first: Array, last: Array, start: Array, stop: Array) -> Array:
    """Mark the closed intervals that overlap one of the disjoint half-open ones."""
    if np.searchsorted(stop, first.min(), "right") >= np.searchsorted(start, last.max(), "right"):
        return np.zeros(0, np.bool_)
    mask: Array = np.searchsorted(stop, first, "right") < np.searchsorted(start, last, "right")
    return mask


def subset(rows: Rows, at: Array | slice) -> Rows:
    """Unlike Rows.only(), this keeps the templates and their numbers."""
    start = rows.start[at]
    return replace(
        rows,
        template=rows.template[at],
        columns={name: values[at] for name, values in rows.columns.items()},
        start=start,
        duration=rows.duration[at],
        untimed=rows_where(lambda block: start[block] == 0, len(start) * bool(len(rows.untimed))),
    )
