"""Finds a process's steps: the loop from a stretch of launches, and then all of its turns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import makes_work
from gpufl.engine.steps.body import body_start
from gpufl.engine.steps.launches import Launches, LaunchReader, Role
from gpufl.engine.steps.loops import LEAST_TURNS, Loop, find_loops
from gpufl.engine.steps.main_loop import STEP_RANGE, Chooser
from gpufl.engine.steps.measuring import measure
from gpufl.engine.steps.types import Steps, launch_order
from gpufl.model.arrays import Array, run_starts, split

if TYPE_CHECKING:
    from gpufl.engine.process_view import ProcessRows

# The loop is looked for among this many pieces of work, and among more only if it is not there.
_STRETCHES = (1 << 16, 1 << 19)
_MIDDLE = 0.6  # A stretch lies around this part of the run, since the start has the warm-up.


class _Found(NamedTuple):
    launches: Launches
    tokens: Array
    by_name: bool
    loop: Loop
    marked: Array


def find_steps(process: ProcessRows) -> Steps | None:
    """Return the process's steps, or None if nothing repeats."""
    reader = LaunchReader(process)
    if sum(map(len, reader.work)) < LEAST_TURNS:
        return None
    for size in _STRETCHES:
        first, stop = _stretch(reader, size)
        is_whole = (first, stop) == (1, NEVER)
        if found := _find_loop(reader, reader.between(first, stop)):
            return measure(reader, _cuts(reader, found, is_whole))
        if is_whole:
            break
    return None


def _stretch(reader: LaunchReader, size: int) -> tuple[int, int]:
    """Return the bounds, in launch order, of about `size` pieces of work."""
    rows = reader.longest
    if len(rows) <= 2 * size:
        return 1, NEVER
    order = np.sort(launch_order(rows, reader.by_id, slice(None, None, size // 256)))
    middle = int(_MIDDLE * len(order))
    return max(int(order[middle - 128]), 1), int(order[middle + 128])


def _find_loop(reader: LaunchReader, launches: Launches) -> _Found | None:
    launches = launches.only(~launches.has(Role.SET_UP))
    for some in _threads_apart(launches):
        marked = _marked_steps(reader, some)
        chooser = Chooser(some, reader.process.stacks, [len(each) for each in marked])
        for by_name in (True, False) if some.site.any() else (True,):
            tokens = some.tokens(by_name)
            if loop := chooser.main_loop(find_loops(tokens)):
                starts = np.concatenate([np.empty(0, np.intp), *marked])
                return _Found(some, tokens, by_name, loop, starts)
    return None


def _threads_apart(launches: Launches) -> Iterator[Launches]:
    """Yield the busiest device's launches, and then its busiest stream's.

    Threads interleave their launches differently in each turn, but keep to their own streams.
    """
    for field in ("device", "stream"):
        waits, values = launches.has(Role.WAIT), getattr(launches, field)
        parts = [(launches.gpu_ns[~waits][at].sum(), each) for each, at in split(values[~waits])]
        if len(parts) > 1:
            launches = launches.only((values == max(parts)[1]) | (waits & (field == "device")))
        if len(parts) > 1 or (parts and field == "device"):
            yield launches


def _marked_steps(reader: LaunchReader, launches: Launches) -> list[Array]:
    """Return the positions at which ranges begin that are named as steps, for each such name."""
    process = reader.process
    ranges, calls = process.ranges, process.calls
    named = process.templates_where("ranges", "name", STEP_RANGE.fullmatch)
    if not (named.any() and reader.by_id and len(calls)):
        return []
    ids = calls.values("correlation_id")
    near = np.flatnonzero((ids >= launches.order[0]) & (ids <= launches.order[-1]))
    near = near[process.templates_where("host_calls", "name", makes_work)[calls.template[near]]]
    near = near[np.argsort(calls.start[near], kind="stable")]
    start, end = ranges.times(np.flatnonzero(named.take(ranges.template)))
    first, stop = (np.searchsorted(calls.start[near], each) for each in (start, end))
    return [np.unique(np.searchsorted(launches.order, ids[near[first[first < stop]]]))]


def _cuts(reader: LaunchReader, found: _Found, is_whole: bool) -> Array:
    """Return where each turn begins in launch order, and last where the last one stops."""
    launches, tokens, by_name, loop, marked = found
    turn = loop.turn(loop.typical)
    anchors = reader.like(launches, turn.start, by_name)
    if loop.is_pair:
        anchors = _paired(anchors, reader.like(launches, turn.start - 1, by_name))
    anchors = _without_strays(anchors)
    start = body_start(launches, tokens, loop, reader.process.stacks, marked, is_whole)
    # The body holds the next anchor, or begins with this one.
    anchor = turn.start if start == turn.start else turn.stop
    cuts = anchors
    if start != anchor:
        openers = reader.like(launches, start, by_name)
        before = np.count_nonzero(tokens[start:anchor] == tokens[start])
        cuts = openers.take(np.searchsorted(openers, anchors) - before, mode="clip")
        # A turn that lacks the launch would otherwise begin in the turn before it.
        lost = (cuts > anchors) | (cuts <= np.append(0, anchors[:-1]))
        cuts = np.where(lost, anchors, cuts)
    # The last turn stops after the same launch as the typical one.
    closer = start - 1 if start > turn.start else turn.stop - 1
    closers = reader.like(launches, closer, by_name)
    count = int(np.count_nonzero(tokens[turn.start : closer + 1] == tokens[closer]))
    last = int(np.searchsorted(closers, anchors[-1])) + count - 1
    return np.append(cuts, max(closers[min(last, len(closers) - 1)], anchors[-1]) + 1)


def _paired(seconds: Array, firsts: Array) -> Array:
    """Return the first of `seconds` after each run of `firsts`, and the very first."""
    paired: Array = seconds[run_starts(np.searchsorted(firsts, seconds))]
    return paired


def _without_strays(anchors: Array) -> Array:
    """Leave out the anchors before and after the loop that come too closely for turns of it."""
    distances = np.diff(anchors)
    if not len(distances):
        return anchors
    wide = np.flatnonzero(2 * distances > np.median(distances))
    return anchors[wide[0] : wide[-1] + 2]
