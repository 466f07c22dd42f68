"""Measures the turns of a loop, given where they begin in launch order."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.steps.loops import LEAST_TURNS
from gpufl.engine.steps.steady import judge_steps
from gpufl.engine.steps.types import Steps, launch_order
from gpufl.engine.windows import between_windows
from gpufl.model.arrays import Array, run_starts, search_sorted
from gpufl.model.blocks import blocks, in_turn
from gpufl.model.rows import Rows

_RUNS = 16  # If only some turns are measured, they lie in this many runs.
_WHOLE = 0.9  # A turn at an edge of the recording is whole if it has this much of the usual work.
_STUB = 0.1  # Among a few turns, one with less than this is its own quartile, and still no step.


class TurnTotals(NamedTuple):
    """The arrays have an entry for what precedes the loop, for each turn, and for the rest."""

    rows: Array
    total_ns: Array
    start: Array  # The earliest, or NEVER.
    end: Array  # The latest, or 0.


def turn_totals(rows: Rows, by_id: bool, cuts: Array, ignored: Array | None = None) -> TurnTotals:
    """Total the rows between the cuts. `ignored` marks the templates whose times do not count."""
    is_ignoring = ignored is not None and ignored.any()

    def of_block(block: slice) -> tuple[Array, ...]:
        order, (start, end) = launch_order(rows, by_id, block), rows.times(block)
        if is_ignoring and ignored is not None:
            start, end = (each * ~ignored.take(rows.template[block]) for each in (start, end))
        if is_ignoring or len(rows.untimed):
            start = np.where(start > 0, start, NEVER)
        if (order[1:] >= order[:-1]).all():
            low, high = np.searchsorted(cuts, order[[0, -1]].astype(cuts.dtype), "right")
            firsts = np.append(0, np.searchsorted(order, cuts[low:high].astype(order.dtype)))
            has_rows = np.diff(firsts, append=len(order)) > 0
            firsts, turn = firsts[has_rows], np.arange(low, high + 1)[has_rows]
        else:
            turn = search_sorted(cuts, order.astype(cuts.dtype, copy=False), "right")
            turn = turn[firsts := run_starts(turn)]
        return (
            turn,
            np.diff(firsts, append=len(order)),
            np.add.reduceat(rows.duration[block], firsts, dtype=np.int64),
            np.minimum.reduceat(start, firsts),
            np.maximum.reduceat(end, firsts),
        )

    totals = TurnTotals(*(np.full(len(cuts) + 1, each, np.int64) for each in (0, 0, NEVER, 0)))
    joins = (np.add, np.add, np.minimum, np.maximum)
    for turn, *parts in in_turn(of_block, blocks(len(rows))):
        for join, total, part in zip(joins, totals, parts, strict=True):
            join.at(total, turn, part)
    return totals


def measure(
    process: ProcessRows, by_id: bool, cuts: Array, declared: Array | None = None, most: int = NEVER
) -> Steps | None:
    """Return the turns that were recorded whole, or None if they are too few.

    Of more than `most` turns, measure only about that many, from the first to the last.
    """
    opened, turns = between_windows(process.file)[1], len(cuts) - 1
    number = np.arange(turns + 1) if turns <= most or len(opened) else _runs(turns + 1, most)
    cuts = cuts[number].astype(np.int64, copy=False)
    work = [process.rows[table] for table in WORK_TABLES]
    kernels, *others = (turn_totals(rows, by_id, cuts) for rows in work if rows or rows is work[0])
    pieces, first_work, reach = kernels.rows[1:-1], kernels.start[1:-1], kernels.end
    for more in others:
        pieces, first_work = pieces + more.rows[1:-1], np.minimum(first_work, more.start[1:-1])
        reach = np.maximum(reach, more.end)
    np.maximum.accumulate(reach, out=reach)
    start, end = reach[:-2].copy(), reach[1:-1]
    host_start, host_end, first_call = start, end, first_work
    if by_id and len(process.calls):
        host_start, host_end, first_call = _on_host(process, cuts)

    # The time before the first turn of the loop, or of a recording window, is not that turn's.
    window = np.searchsorted(opened, first_work, "right")
    at_edge = np.append(True, window[1:] != window[:-1])
    is_first = at_edge & (start < np.append(NEVER, opened)[window])
    if declared is not None:
        first_call = declared[number[:-1]]
    first_busy = first_work if declared is None else np.minimum(first_call, first_work)
    for begun, first, ended in ((start, first_busy, end), (host_start, first_call, host_end)):
        begun[is_first] = first[is_first].clip(begun[is_first], ended[is_first])
    # An imported trace can begin with turns that were launched before it did.
    for times in (host_start, host_end) if host_start is not start else ():
        times[times == 0] = process.file.first_ns or 0

    at_edge |= np.append(at_edge[1:], True)
    is_step = (first_work < NEVER) & (np.searchsorted(opened, end - 1, "right") <= window)
    if declared is None:
        is_step &= ~at_edge | (pieces >= _least_at_edge(pieces))
    else:
        is_first[:] = False  # A declared turn is whole, and has the time before its first work.
        if process.file.metadata.problems and pieces.any():  # The file may end within a turn.
            last = np.flatnonzero(pieces)[-1]
            is_step[last] &= pieces[last] >= _WHOLE * np.median(pieces[pieces > 0])
    is_turn = np.diff(number) == 1
    left_out = np.cumsum(is_turn & ~is_step)
    if np.count_nonzero(is_step := is_step & is_turn) < (LEAST_TURNS if declared is None else 1):
        return None
    # The launches of threads that run side by side may repeat too, but do not end in their order.
    if 2 * np.count_nonzero(is_step & (end <= start)) > np.count_nonzero(is_step):
        return None
    if declared is None and kernels.rows[1:-1].sum() > 1 and _repeats_no_kernel(process):
        return None
    kept = slice(None) if is_step.all() else is_step
    columns = [number[:-1] - left_out, cuts[:-1], cuts[1:], start, end, host_start, host_end]
    columns += [kernels.rows[1:-1], kernels.total_ns[1:-1], process.idle_pauses.within(start, end)]
    columns += [
        process.meets_pause(start, end) | process.meets_pause(host_start, host_end),
        is_step,
    ]
    total = turns - int(left_out[-1])
    steps = Steps(by_id, total, int(reach[-1]), *(each[kept] for each in columns))
    steps.usual, steps.paused = judge_steps(steps, pieces[kept], is_first[kept])
    return steps


def _least_at_edge(pieces: Array) -> float:
    """Return the pieces of work that make a turn at an edge whole, given those of all turns."""
    quartile, median = np.quantile(pieces, [0.25, 0.5], method="lower")
    return float(max(_WHOLE * quartile, _STUB * median))


def _repeats_no_kernel(process: ProcessRows) -> bool:
    """Without line numbers, all the launches of one function look like the turns of a loop."""
    rows, names = process.rows["kernels"], process.codes("kernels", "symbol")
    return len(rows) <= len(names) and len(np.unique(names.take(rows.template))) == len(rows)


def _runs(count: int, most: int) -> Array:
    firsts = np.linspace(0, count - most // _RUNS, _RUNS).astype(np.intp)
    return np.unique(firsts[:, None] + np.arange(most // _RUNS))


def _on_host(process: ProcessRows, cuts: Array) -> tuple[Array, Array, Array]:
    """Return when the host began and ended each turn, and when it would have begun each.

    That is the usual time before a turn's first call, in which its data is loaded.
    """
    # The call that allocates a step's memory comes before its first launch.
    prepares = process.templates_where(
        "host_calls", "name", lambda name: call_kind(name) in ("memory", "load")
    )
    calls = turn_totals(process.calls, True, cuts, prepares)
    # Another thread's call may last into the next step.
    returned = np.minimum(np.maximum.accumulate(calls.end)[:-1], calls.start[1:])
    np.maximum.accumulate(returned, out=returned)
    first_call = calls.start[1:-1]
    lead_ns = np.quantile(first_call - returned[:-1], 0.5, method="lower")
    return returned[:-1].copy(), returned[1:], first_call - max(int(lead_ns), 0)
