"""Looks for a process's main loop in a stretch of its launches, which is quick in any run."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import makes_work
from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.steps.body import body_start
from gpufl.engine.steps.declared import declared_turns
from gpufl.engine.steps.launches import Launches, LaunchReader, Likeness, Role
from gpufl.engine.steps.loops import LEAST_TURNS, find_loops
from gpufl.engine.steps.main_loop import Chooser
from gpufl.engine.steps.signs import is_step_range
from gpufl.engine.steps.turns import MainLoop
from gpufl.engine.steps.types import Turns, launch_order
from gpufl.model.arrays import Array, group, split
from gpufl.model.blocks import rows_where

# The loop is looked for among this many launches, and among more only if it is not there.
STRETCHES = (1 << 15, 1 << 19)
_MIDDLE = 0.6  # A stretch lies around this part of the run, since the start has the warm-up.
_STRETCH_PICKS = 256
_PROBES, _PROBE_LAUNCHES = 8, 24
_LONGEST_TRIAL = 32  # XLA's autotuner checks its buffers again within this many launches.
_LEAST_OF_STREAM = 0.25


def find_turns(process: ProcessRows) -> Turns | None:
    """Return the turns of the process's main loop, or None if nothing repeats."""
    if declared := declared_turns(process):
        return declared
    reader = LaunchReader(process)
    if sum(map(len, reader.work)) < LEAST_TURNS:
        return None
    found = None
    for size in STRETCHES:
        first, stop = _stretch(reader, size)
        is_whole = (first, stop) == (1, NEVER)
        launches = _without_set_up(reader.between(first, stop))
        cuts, is_sure = _find_cuts(reader, launches, is_whole)
        found = found if cuts is None else Turns(reader.by_id, cuts)
        if is_whole or is_sure or not _recurs(reader, STRETCHES[-1]):
            break
    return found


def _stretch(reader: LaunchReader, size: int) -> tuple[int, int]:
    """Return the bounds, in launch order, of about `size` pieces of work."""
    rows = reader.longest
    if len(rows) <= 3 * size:
        return 1, NEVER
    order = np.sort(launch_order(rows, reader.by_id, slice(None, None, size // _STRETCH_PICKS)))
    middle, half = int(_MIDDLE * len(order)), _STRETCH_PICKS // 2
    return max(int(order[middle - half]), 1), int(order[middle + half])


def _recurs(reader: LaunchReader, size: int) -> bool:
    """Return whether any of a few short runs of kernels comes again, which is quick to see."""
    kernels, process = reader.work[0], reader.process
    first = max(int(_MIDDLE * len(kernels)) - size // 2, 0)
    names = process.codes("kernels", "symbol").take(kernels.template[first : first + size])
    starts = max(len(names) - _PROBE_LAUNCHES, 0)
    for probe in range(0, starts, starts // _PROBES + 1):
        at = np.flatnonzero(names[:starts] == names[probe])
        for offset in range(1, _PROBE_LAUNCHES):
            at = at[names.take(at + offset) == names[probe + offset]]
        if len(at) >= LEAST_TURNS:
            return True
    return False


def _without_set_up(launches: Launches) -> Launches:
    """Leave out the making of weights, and an autotuner's trials with what lies between them."""
    marks = np.flatnonzero(launches.has(Role.CHECKS_TRIAL))
    near = np.flatnonzero(np.diff(marks) <= _LONGEST_TRIAL)
    in_trial = intervals.mask(marks[near], marks[near + 1], len(launches))
    in_trial &= np.isin(launches.site, np.append(launches.site[marks], np.int64(0)))
    return launches.only(~(in_trial | launches.has(Role.SET_UP | Role.CHECKS_TRIAL)))


def _find_cuts(
    reader: LaunchReader, launches: Launches, is_whole: bool
) -> tuple[Array | None, bool]:
    """Return the cuts, and whether a longer stretch could not show a better loop."""
    stacks = reader.process.stacks
    for some in _threads_apart(launches):
        marked = _marked_steps(reader, some)
        chooser, names = Chooser(some, stacks, len(marked)), some.tokens(Likeness.NAME)
        for likeness in Likeness if some.site.any() else [Likeness.NAME]:
            tokens = names if likeness == Likeness.NAME else some.tokens(likeness)
            if is_whole and len(marked):  # A range's first launch is an anchor, whatever it is.
                tokens = group(tokens, np.isin(np.arange(len(tokens)), marked))[0]
            if loop := chooser.main_loop(find_loops(tokens, names)):
                start = body_start(some, tokens, loop, stacks, marked, is_whole)
                cuts = MainLoop(reader, some, is_whole, likeness, tokens, loop).cuts(start)
                # The stretch may hold only the micro-batches of a very long step, or a lesser loop.
                trains = some.has(Role.OPTIMIZER, loop.turn(loop.typical)).any()
                is_most = 2 * reader.share_between(int(cuts[0]), int(cuts[-1])) > 1
                return cuts, is_most and bool(trains or not reader.has_optimizer)
    return None, False


def _threads_apart(launches: Launches) -> Iterator[Launches]:
    """Yield the busiest device's launches, and then those of its busiest stream.

    Threads interleave their launches differently in each turn, but keep to their own streams.
    """
    waits = launches.has(Role.WAIT)
    if waits.all():
        return
    launches = launches.only(waits | _on_busiest(launches, launches.device))
    yield launches
    waits = launches.has(Role.WAIT)
    own = _on_busiest(launches, launches.stream) & ~waits
    is_much = _LEAST_OF_STREAM * np.count_nonzero(~waits) <= np.count_nonzero(own) < len(launches)
    if is_much and launches.has(Role.KERNEL, own).any():
        yield launches.only(own)


def _on_busiest(launches: Launches, places: Array) -> Array:
    is_work = ~launches.has(Role.WAIT)
    times = launches.gpu_ns[is_work]
    mask: Array = places == max((times[at].sum(), each) for each, at in split(places[is_work]))[1]
    return mask


def _marked_steps(reader: LaunchReader, launches: Launches) -> Array:
    """Return the position of the first launch in each range whose name says that it is a step."""
    process = reader.process
    ranges, calls = process.ranges, process.calls
    named = process.templates_where("ranges", "name", is_step_range)
    if not (named.any() and reader.by_id and len(calls)):
        return np.empty(0, np.intp)
    ids, (first_id, last_id) = calls.values("correlation_id"), launches.order[[0, -1]].tolist()
    near = rows_where(lambda block: (ids[block] >= first_id) & (ids[block] <= last_id), len(calls))
    near = near[process.templates_where("host_calls", "name", makes_work)[calls.template[near]]]
    near = near[np.argsort(calls.start[near], kind="stable")]
    start, end = ranges.times(rows_where(lambda at: named.take(ranges.template[at]), len(ranges)))
    first, stop = (np.searchsorted(calls.start[near], each) for each in (start, end))
    first, stop = first[first < stop], stop[first < stop]
    # A range around only the optimizer's step() may have such a name too.
    if len(first) < LEAST_TURNS or 2 * (stop - first).sum() < stop.max() - first.min():
        return np.empty(0, np.intp)
    return np.unique(np.searchsorted(launches.order, ids[near[first]]))
