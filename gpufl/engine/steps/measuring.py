"""Measures each turn of a loop, given where the turns begin in launch order."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import call_kind
from gpufl.engine.steps.launches import LaunchReader
from gpufl.engine.steps.loops import LEAST_TURNS
from gpufl.engine.steps.steady import steady_steps
from gpufl.engine.steps.types import Steps, launch_order
from gpufl.engine.windows import between_windows
from gpufl.model.arrays import Array, run_starts, search_sorted
from gpufl.model.blocks import in_blocks
from gpufl.model.rows import Rows


class _Totals(NamedTuple):
    """The arrays have an entry for what precedes the loop, for each turn, and for the rest."""

    rows: Array
    total_ns: Array
    start: Array  # The earliest, or NEVER.
    end: Array  # The latest, or 0.


def _totals(rows: Rows, by_id: bool, cuts: Array, ignored: Array | None = None) -> _Totals:
    """`ignored` is a mask of the templates whose times do not count."""

    def of_block(block: slice) -> tuple[Array, ...]:
        order, (start, end) = launch_order(rows, by_id, block), rows.times(block)
        if ignored is not None and ignored.any():
            start, end = (each * ~ignored.take(rows.template[block]) for each in (start, end))
        if (order[1:] >= order[:-1]).all():
            low, high = np.searchsorted(cuts, order[[0, -1]], "right")
            firsts = np.append(0, np.searchsorted(order, cuts[low:high]))
            has_rows = np.diff(firsts, append=len(order)) > 0
            firsts, turn = firsts[has_rows], np.arange(low, high + 1)[has_rows]
        else:
            turn = search_sorted(cuts, order, "right")
            turn = turn[firsts := run_starts(turn)]
        return (
            turn,
            np.diff(firsts, append=len(order)),
            np.add.reduceat(rows.duration[block], firsts, dtype=np.int64),
            np.minimum.reduceat(start if start.all() else np.where(start, start, NEVER), firsts),
            np.maximum.reduceat(end, firsts),
        )

    totals = _Totals(*(np.full(len(cuts) + 1, each, np.int64) for each in (0, 0, NEVER, 0)))
    joins = (np.add, np.add, np.minimum, np.maximum)
    for turn, *parts in in_blocks(of_block, len(rows)):
        for join, total, part in zip(joins, totals, parts, strict=True):
            join.at(total, turn, part)
    return totals


def _prepares(name: str) -> bool:
    return call_kind(name) in ("memory", "load")


def measure(reader: LaunchReader, cuts: Array) -> Steps | None:
    """Return the turns that were recorded whole, or None if they are too few."""
    process = reader.process
    kernels, *others = work = [_totals(rows, reader.by_id, cuts) for rows in reader.work]
    first_work = np.minimum.reduce([each.start for each in work])[1:-1]
    reach = np.maximum.accumulate(np.maximum.reduce([each.end for each in work]))
    start, end = reach[:-2].copy(), reach[1:-1]
    launches, pieces = kernels.rows[1:-1], sum(each.rows for each in others) + kernels.rows
    host_start, host_end, first_call = start.copy(), end, first_work
    if reader.by_id and len(process.calls):
        # The call that allocates a step's memory comes before its first launch.
        prepares = process.templates_where("host_calls", "name", _prepares)
        calls = _totals(process.calls, True, cuts, prepares)
        first_call = np.minimum(calls.start[1:-1], first_work)
        # Another thread's call may last into the next step.
        returned = np.minimum(np.maximum.accumulate(calls.end)[:-1], calls.start[1:])
        returned = np.maximum.accumulate(returned)
        host_start, host_end = returned[:-1].copy(), returned[1:]

    opened = between_windows(process.file)[1]
    window = np.searchsorted(opened, first_work, "right")
    # The time before the first turn of a loop or of a window is not that turn's.
    is_first = np.append(True, window[1:] != window[:-1])
    is_first &= (np.arange(len(start)) == 0) | (start < np.append(0, opened)[window])
    start[is_first] = np.maximum(start, np.minimum(first_work, end))[is_first]
    host_start[is_first] = np.maximum(host_start, np.minimum(first_call, host_end))[is_first]

    is_whole = (first_work < NEVER) & (np.searchsorted(opened, end - 1, "right") == window)
    at_edge = np.append(True, window[1:] != window[:-1]) | np.append(np.diff(window) != 0, True)
    is_whole &= ~at_edge | (pieces[1:-1] >= 0.9 * np.quantile(pieces[1:-1], 0.25, method="lower"))
    if np.count_nonzero(is_whole) < LEAST_TURNS:
        return None
    columns = (cuts[:-1], cuts[1:], start, end, host_start, host_end, launches)
    steps = Steps(
        reader.by_id,
        *(each[is_whole] for each in (*columns, kernels.total_ns[1:-1], is_whole)),
    )
    steps.steady = steady_steps(
        steps.durations, steps.launches, steps.kernel_ns, is_first[is_whole]
    )
    return steps
