"""Lists what may keep a device idle, each with the change that would mend it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpufl.engine.activity import LONG_GAP_NS
from gpufl.engine.host.causes import Cause, State
from gpufl.engine.host.events import Events, downloads
from gpufl.engine.host.periods import HostTime, host_threads, host_time
from gpufl.engine.host.what_if import Change
from gpufl.engine.job import Trait, job_of
from gpufl.engine.work import COPY
from gpufl.model.arrays import Array, group, sums
from gpufl.model.owners import Owner
from gpufl.sections.waits.places import Places

# These are judged first, since their time can go whatever else the loop does.
NAMED_CAUSES = (
    Cause.COMPILATION,
    Cause.DATA_LOADER,
    Cause.ALLOCATOR,
    Cause.GARBAGE_COLLECTION,
    Cause.TOKENIZER,
    Cause.CHECKPOINT,
    Cause.LOGGING,
    Cause.SLEEP,
)
OTHER_CODE = (
    Cause.UNSEEN,
    Cause.OWN_PYTHON,
    Cause.LIBRARY,
    Cause.WAITING,
    Cause.FILES,
    Cause.IMPORT,
)
_INSIDE_JAX = (Cause.UNSEEN, Cause.LAUNCHING, Cause.LIBRARY, Cause.WAITING)
MANY_WAITS = 3  # A line that waits this often in a step could wait once instead.
_SHORTEST_STRETCH_NS = 200_000
_MOST_WAITING_LINES = 4
_SMALL_KERNEL_NS, _MOST_LAUNCHES_A_WAIT = 50_000, 8
_FILL = re.compile("fill|memset", re.IGNORECASE)


@dataclass
class Suspect:
    cause: Cause
    change: Change
    # These three have an entry for each time that it was seen.
    event: Array
    frame: Array
    ns: Array
    empties_cache: bool = False  # PyTorch's empty_cache() is the cause.
    is_one_line: bool = False
    is_in_library: bool = False  # Each of its waits is made by a library, not by the user's line.
    is_frequent: bool = False  # It is a line that waits MANY_WAITS times a step or more.


class Suspects:
    """`steps` is the number of steps among the events, or 0."""

    def __init__(self, events: Events, places: Places, steps: int) -> None:
        self._events, self._places, self._steps = events, places, steps
        self._process = process = events.work.device.process
        self._job, self.frames = job_of(process), np.zeros(len(events), np.int32)
        if len(process.calls) and len(process.stacks) > 1:
            self.frames = places.running(host_threads(process).call_frames(events.call))
        work, is_launch = events.work, events.row >= 0
        self._gpu_ns = np.zeros(len(events), np.int64)
        rows = events.row[is_launch]
        self._gpu_ns[is_launch] = (work.end[rows] - work.own_start(rows)) * events.selected[
            is_launch
        ]
        self._call_ns = (events.returned - events.begun - events.waited_ns) * events.selected
        # The nodes of a graph share one call.
        self._call_ns[1:][is_launch[1:] & (events.call[1:] == events.call[:-1])] = 0
        # The wait that ends one step holds up the next, so it counts if that one is selected.
        self._may_go = events.selected | events.selected.take(events.next_launch)
        self._causes = host_threads(process).stack_causes.take(self.frames)
        self._causes[self._causes != Cause.COMPILATION] = 0
        self._causes[events.state == State.LOAD] = Cause.COMPILATION
        self._causes[(events.state == State.MEMORY) & (self._causes == 0)] = Cause.ALLOCATOR
        self._between = self._between_calls()

    def __iter__(self) -> Iterator[Suspect]:
        """Yield them in the order in which they may claim idle time, the most specific first."""
        yield from map(self._host_code, NAMED_CAUSES)
        lines, all_waits = self._waits()
        yield from (each for each in lines if each.is_frequent)
        yield self._host_code(*OTHER_CODE)
        yield from (each for each in lines if not each.is_frequent)
        # Where several lines wait in a step, it may be that nothing is gained until none does.
        yield from all_waits

    def _between_calls(self) -> HostTime:
        """Return what the host did in its longer stretches. A period is the event after it."""
        events = self._events
        is_read = self._reads_of_jax()
        at = np.flatnonzero(((events.free_ns >= _SHORTEST_STRETCH_NS) | is_read) & events.selected)
        end, free_ns = events.begun.take(at), events.free_ns.take(at)
        # A call without a stack is from a framework's own thread, which works for the main one.
        call = np.where((self.frames[at] > 0) | (not self.frames.any()), events.call[at], -1)
        spent = host_time(self._process, end - free_ns, end, call)
        spent = spent._replace(frame=self._places.running(spent.frame))
        cause, idle_ns = spent.cause.astype(np.int64), events.idle_ns[events.next_launch[at]]
        if Trait.JAX in self._job:
            # JAX waits for the GPU without calling CUDA. Such a wait ends with the GPU's work.
            is_blocked = cause == Cause.WAITING
            blocked_ns = sums(spent.period, spent.ns * is_blocked, len(at))
            is_blocked &= (blocked_ns < 2 * (free_ns - idle_ns)).take(spent.period)
            reads = is_read[at[spent.period]] & np.isin(cause, _INSIDE_JAX)
            cause[is_blocked | reads] = Cause.SYNCHRONIZATION
            # Most reads are too short to be sampled. They are taken to be where the others are.
            if (sampled := reads & (spent.state >= State.RUNNING)).any():
                spent.frame[reads & ~sampled] = np.bincount(spent.frame[sampled]).argmax()
        cause[spent.state == State.SYNC] = Cause.LAUNCHING  # This wait left work in the queue.

        # Beneath one line, the code around a loader or a compiler is a part of it.
        line, first = group(spent.period, self._places.user_lines(spent.frame))
        total = sums(line, spent.ns, len(first))
        is_other = np.isin(cause, OTHER_CODE)
        for each in set(NAMED_CAUSES) & set(np.unique(cause).tolist()):
            leads = 3 * sums(line, spent.ns * (cause == each), len(first)) > total
            cause[is_other & leads.take(line)] = each
        # Other code counts where it is long and the GPU runs dry. The rest is launching.
        starves = (free_ns >= LONG_GAP_NS) & (idle_ns >= LONG_GAP_NS)
        counts = ~np.isin(cause, OTHER_CODE) | starves.take(spent.period)
        return spent._replace(period=at.take(spent.period), cause=cause).only(counts)

    def _reads_of_jax(self) -> Array:
        """Mark JAX's downloads, which it starts only when it has waited for their arrays."""
        events = self._events
        if Trait.JAX not in self._job:
            return np.zeros(len(events), np.bool_)
        marks: Array = (events.row >= 0) & downloads(events.work).take(events.row)
        return marks

    def _host_code(self, *causes: Cause) -> Suspect:
        """Return the change in which the host spends no time on these causes."""
        events, spent = self._events, self._between.only(np.isin(self._between.cause, causes))
        cause = next(iter(spent.by_cause()), causes[0])
        calls = (self._causes == cause) & (self._causes > 0)
        at = np.flatnonzero(calls & events.selected)
        event = np.concatenate([spent.period, at])
        frame = np.concatenate([spent.frame, self.frames[at]])
        ns = np.concatenate([spent.ns, self._call_ns[at]])
        host_ns, gpu_ns = sums(event, ns, len(events)), self._gpu_ns * calls
        if cause == Cause.ALLOCATOR and len(at):
            gpu_ns = self._gpu_ns * self._fills_of_new_memory(at)
        found = Suspect(cause, Change(host_ns, gpu_ns, calls & self._may_go), event, frame, ns)
        empties = host_threads(self._process).stack_causes.take(frame) == Cause.ALLOCATOR
        if cause == Cause.ALLOCATOR and empties.any():
            # PyTorch has to allocate elsewhere only because this line freed its cache.
            found.frame = np.where(empties, frame, frame[empties][ns[empties].argmax()])
            found.empties_cache = True
        return found

    def _fills_of_new_memory(self, allocations: Array) -> Array:
        """Mark the fills that a line which allocates makes, as the constructor of a vector does."""
        work, lines = self._events.work, self._places.user_lines(self.frames)
        marks: Array = np.isin(lines, lines[allocations]) & (lines > 0) & (self._events.row >= 0)
        codes, names = work.name_code(self._events.row[marks]), work.device.tables.names
        fills = [code for code in np.unique(codes).tolist() if _FILL.search(names[code])]
        marks[marks] = np.isin(codes, fills) & (Trait.PYTHON not in self._job)
        return marks

    def _waits(self) -> tuple[list[Suspect], list[Suspect]]:
        """Return the lines that wait most often, and all waits as one if there are others."""
        events, places = self._events, self._places
        waits = events.drains & (self._causes == 0) & self._may_go
        blocked = self._between.only(self._between.cause == Cause.SYNCHRONIZATION)
        at = np.flatnonzero(waits)
        event = np.concatenate([at, blocked.period])
        frame = np.concatenate([self.frames[at], blocked.frame])
        ns = np.concatenate([events.waited_ns[at], blocked.ns])
        is_call = np.arange(len(event)) < len(at)
        user, inner = places.user_lines(frame), places.inner_lines(frame)
        by_library = self._process.stacks.owner.take(inner) == Owner.LIBRARY

        def suspect(own: Array) -> Suspect:
            no_wait = np.zeros(len(events), np.bool_)
            no_wait[event[own & is_call]] = True
            host_ns = sums(event[own & ~is_call], ns[own & ~is_call], len(events))
            change = Change(host_ns + self._call_ns * no_wait, np.zeros_like(host_ns), no_wait)
            found = Suspect(Cause.SYNCHRONIZATION, change, event[own], frame[own], ns[own])
            found.is_in_library = bool(by_library[own].all())
            return found

        line, first = group(user, inner)
        lines = []
        counts, waited = (sums(line, each, len(first)) for each in (np.ones_like(ns), ns))
        for number in np.lexsort((-waited, -counts))[:_MOST_WAITING_LINES].tolist():
            found = suspect(line == number)
            found.is_one_line, its = True, first[number]
            times = len(np.unique(events.next_launch[found.event]))
            found.is_frequent = self._steps > 0 and round(times / self._steps) >= MANY_WAITS
            if found.is_frequent and user[its]:
                found.change = found.change.along_with(self._batched(user[its], inner[its], times))
            lines.append(found)
        return lines, [suspect(line >= 0)] if len(first) > 1 else []

    def _batched(self, user: int, inner: int, waits: int) -> Change:
        """Return the change in which a line does its small work for all its waits at once."""
        events, places = self._events, self._places
        own = (places.user_lines(self.frames) == user) & (places.inner_lines(self.frames) == inner)
        is_small, is_launch = events.selected & (self._gpu_ns < _SMALL_KERNEL_NS), events.row >= 0
        beneath = self._process.stacks.innermost(places.numbers == inner).take(self.frames) > 0
        with_callees = own | (beneath & is_launch & (inner == user))
        # A line that launches much more than it reads back is a whole model, not a statistic.
        if np.count_nonzero(with_callees & is_small & is_launch) > _MOST_LAUNCHES_A_WAIT * waits:
            own &= is_small & ((events.work.kind.take(events.row) == COPY) | ~is_launch)
            free_ns = events.free_ns * (events.free_ns < _SHORTEST_STRETCH_NS)
        else:
            own = with_callees & is_small
            named = self._between.only(np.isin(self._between.cause, NAMED_CAUSES))
            free_ns = events.free_ns - sums(named.period, named.ns, len(events))
            free_ns *= events.free_ns < LONG_GAP_NS
        return Change((self._call_ns + free_ns) * own, self._gpu_ns * own, np.zeros_like(own))
