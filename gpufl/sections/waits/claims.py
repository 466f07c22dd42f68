"""Divides a device's idle time among its causes, and works out what mending each would save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpufl.engine.activity import LONG_GAP_NS, REPEATS, Activity
from gpufl.engine.gaps import HostActivity
from gpufl.engine.host.causes import Cause
from gpufl.engine.host.events import DOWNLOAD, UPLOAD, Events, read_events
from gpufl.engine.host.what_if import Change, WhatIf
from gpufl.engine.work import COPY
from gpufl.model.arrays import Array
from gpufl.sections.waits.places import Place, Places
from gpufl.sections.waits.suspects import MANY_WAITS, OTHER_CODE, Suspect, Suspects

# A finding needs one of these shares of the working time. The more normal its cause, the more.
_NEEDLESS = 0.03  # Compiling, allocating, and a line that waits many times a step.
_NAMED = 0.05  # The other named causes.
_NORMAL = 0.10  # Launching, other host code, and a few waits a step from several lines.
_NEEDED = 0.20  # Most loops have to read a result in each step.
_LEAST_LATE_LAUNCHES = 50
_LEAST_IN_STEPS = 3
# Work that is too long to judge whole is judged by this many parts.
_PARTS = 16
# Finding a stretch's range takes a search of the ranges, so only this many are looked up.
_EXAMPLES = 9


@dataclass
class Claim:
    """What one cause costs in a part of one device's work. The totals are scaled to the whole."""

    cause: Cause
    least_share: float
    saves_ns: int  # What mending it alone would save.
    own_ns: int  # The part of that which no earlier cause would save too.
    times: int  # How often it happened.
    host_ns: int  # The host's time in it. For launching, this is the time of the late kernels.
    gaps: int  # How often the GPU was idle right after it, and for how long in all.
    idle_ns: int
    place: Place
    gpu_ns: int = 0  # The time of the work that would go with it.
    next_work: str = ""
    last_work: str = ""
    call: str | None = None
    range: str | None = None
    copies_both_ways: bool = False  # Its waits follow uploads as well as downloads.
    is_one_line: bool = False
    is_in_library: bool = False
    empties_cache: bool = False
    is_guessed: bool = False  # Host calls were not recorded.
    rank: int | None = None
    wait: Claim | None = None  # For launching: a wait without which most of it would go too.


def least_times(steps: int) -> int:
    """Return how often something must happen to be a part of the loop."""
    return min(steps, _LEAST_IN_STEPS) or REPEATS


def device_claims(activity: Activity, host: HostActivity, most_rows: int) -> Iterator[Claim]:
    """Yield the claims on a device's idle time, from about so many rows of its work."""
    idle_ns = activity.working_ns - activity.times.busy
    if not activity.working_ns or idle_ns < _NEEDLESS / 2 * activity.working_ns:
        return
    process = activity.device.process
    places, steps = Places(process), int(process.judged.sample.sum()) if process.judged else 0
    for positions, working_ns, weight in _parts(activity, most_rows):
        if events := read_events(activity, host, positions):
            part = _Part(events, places, host, working_ns, weight)
            # A part of the work may hold only one of many.
            is_whole = positions == slice(0, len(activity.device))
            yield from part.claims(steps, least_times(steps) if is_whole else 1)


def _parts(activity: Activity, most_rows: int) -> Iterator[tuple[slice, float, float]]:
    """Yield the parts of the work to judge, each with its time and how many parts it stands for.

    They are picked at even intervals of time, so that long gaps are met however few they are.
    """
    device = activity.device
    if device.process.judged or len(device) <= most_rows:
        yield slice(0, len(device)), activity.working_ns, 1.0
        return
    size = most_rows // _PARTS
    edges = np.append(np.arange(0, len(device), size), len(device))
    selected = np.diff(device.selected_so_far(edges[1:] - 1), prepend=0)
    spans = np.diff(device.start[edges[1:] - 1], prepend=device.start[0]) * (selected / size)
    # An interlude can be longer than all the rest, and would draw every pick.
    spans = spans.clip(max=activity.working_ns / _PARTS)
    if not (interval := spans.sum() / _PARTS):
        return
    picks = np.searchsorted(np.cumsum(spans), (np.arange(_PARTS) + 0.5) * interval)
    for at in np.unique(picks).tolist():
        yield slice(int(edges[at]), int(edges[at + 1])), spans[at], max(interval / spans[at], 1.0)


@dataclass
class _Part:
    events: Events
    places: Places
    host: HostActivity
    working_ns: float
    weight: float
    _missed: float = 1  # This makes up for the one time that the current suspect was not seen.

    def claims(self, steps: int, least: int) -> Iterator[Claim]:
        """Judge each suspect by what it would save once those before it are mended."""
        model, gained = WhatIf(self.events), 0
        # One wait can be in two suspects, but no other time is.
        waits = code = Change.nothing(self.events)
        suspects, next_launch = Suspects(self.events, self.places, steps), self.events.next_launch
        tolerated = []  # The lines whose waits cost too little to be a finding.
        # If the capture begins with a step, as a trace does, no gap lies before that step.
        is_open = steps > 1 and bool(self.events.selected[self.events.row == 0].any())
        for suspect in suspects:
            launches = np.unique(next_launch[suspect.event])
            was_missed = is_open and len(launches) == steps - 1
            if was_missed and steps == 2:  # What happened once may well never happen again.
                was_missed = self._begins_last_step(int(launches[0]))
            self._missed = steps / (steps - 1) if was_missed else 1
            if round(len(launches) * self._missed) < least:
                continue
            least_share = _least_share(suspect, len(launches), steps)
            if suspect.cause == Cause.SYNCHRONIZATION:
                mended = waits.along_with(suspect.change), code
            else:
                mended = waits, code.plus(suspect.change)
            together = model.gain_ns(Change.plus(*mended))
            if together - gained < _NEEDLESS * self.working_ns:
                continue
            saves_ns = model.gain_ns(suspect.change)
            own_ns = min(together - gained, saves_ns)
            if suspect.cause == Cause.SYNCHRONIZATION and not suspect.is_one_line:
                # All the waits include the lines that have a finding of their own.
                saves_ns = max(saves_ns - model.gain_ns(waits), own_ns)
            if own_ns >= least_share * self.working_ns:
                (waits, code), gained = mended, together
                if steps or not self._is_start_up(suspect):
                    yield self._claim(suspect, launches, least_share, saves_ns, own_ns)
            elif suspect.is_one_line:
                tolerated.append(self._claim(suspect, launches, least_share, saves_ns, own_ns))
        self._missed = 1
        unclaimed_ns = model.idle_ns(waits.plus(code))
        for claim in self._launching(suspects.frames, unclaimed_ns, waits.gpu_ns > 0):
            claim.wait = next((w for w in tolerated if 2 * w.own_ns >= claim.own_ns), None)
            yield claim

    def _begins_last_step(self, launch: int) -> bool:
        work = self.events.work
        if not (judged := work.device.process.judged):
            return False
        first = np.searchsorted(work.start, judged.steps.start[judged.sample][-1])
        return bool(self.events.row[launch] == first)

    def _is_start_up(self, suspect: Suspect) -> bool:
        """Return whether, with no steps to show otherwise, it may all have been done only once."""
        if suspect.cause == Cause.ALLOCATOR:
            frees = self.events.drains & suspect.change.no_wait
            return self._scaled(int(np.count_nonzero(frees))) < REPEATS
        return suspect.cause in (Cause.COMPILATION, Cause.IMPORT, Cause.CHECKPOINT)

    def _scaled(self, amount: int | np.integer) -> int:
        return round(int(amount) * self.weight * self._missed)

    def _name(self, event: int) -> str:
        work = self.events.work
        return work.device.tables.names[int(work.name_code(self.events.row[event]))]

    def _claim(
        self, suspect: Suspect, launches: Array, least: float, saves_ns: int, own_ns: int
    ) -> Claim:
        events, process = self.events, self.events.work.device.process
        idle_ns, is_wait = events.idle_ns.take(launches), suspect.cause == Cause.SYNCHRONIZATION
        outer = None
        if suspect.cause == Cause.DATA_LOADER:
            outer = self.places.outside_loader(suspect.frame)
        # The first wait of a step is the longest, but without it the next one would be.
        costs = np.ones_like(suspect.ns) if is_wait else suspect.ns
        place = self.places.costliest(suspect.frame, costs, outer)
        if suspect.cause == Cause.GARBAGE_COLLECTION and place.share < 0.5:
            place = Place()  # The collector started by itself, at whatever line was running.
        worst = int(suspect.event[suspect.ns.argmax()])
        # Kernels run slower while the driver maps memory, by that call's length at most.
        slowed_ns = max(suspect.ns.sum() - idle_ns.sum(), 0) * (suspect.cause == Cause.ALLOCATOR)
        claim = Claim(
            suspect.cause,
            least,
            self._scaled(saves_ns + slowed_ns),
            self._scaled(own_ns + slowed_ns),
            self._scaled(events.selected.take(launches).sum()),
            self._scaled(suspect.ns.sum()),
            self._scaled(int(np.count_nonzero(idle_ns))),
            self._scaled(idle_ns.sum()),
            place,
            next_work=self._name(events.next_launch[worst]),
            last_work=self._name(events.last_launch[worst]),
            gpu_ns=self._scaled(suspect.change.gpu_ns.sum()),
            is_one_line=suspect.is_one_line,
            is_in_library=suspect.is_in_library,
            empties_cache=suspect.empties_cache,
        )
        if events.row[worst] < 0 and events.call[worst] >= 0:
            code = process.codes("host_calls", "name")[process.calls.template[events.call[worst]]]
            claim.call = process.whole.texts[code]
        if is_wait:
            before = events.last_launch[suspect.event]
            names = events.work.name_code(events.row[before])
            firsts = np.unique(names, return_index=True)[1]
            claim.copies_both_ways = {DOWNLOAD, UPLOAD} <= set(map(self._name, before[firsts]))
        else:
            claim.range = self._range(np.unique(suspect.event))
        return claim

    def _range(self, at: Array) -> str | None:
        """Return the range that the host was in before most of the costliest of these events."""
        events, calls = self.events, self.events.work.device.process.calls
        names: Counter[str | None] = Counter()
        for each in at[np.argsort(-events.free_ns[at], kind="stable")[:_EXAMPLES]].tolist():
            end, call = int(events.begun[each]), events.call[[each]]
            threads = calls.values("thread", call[call >= 0]).tolist()
            start = end - int(events.free_ns[each])
            names[self.host.main_range(start, end, threads, grouped=True)] += 1
        name, count = names.most_common(1)[0]
        return name if 2 * count > names.total() else None

    def _launching(self, frames: Array, unclaimed_ns: int, gone: Array) -> Iterator[Claim]:
        """Claim the short gaps before kernels that came late, but for those `gone` with a wait."""
        events, work = self.events, self.events.work
        late = (events.idle_ns > 0) & (events.idle_ns < LONG_GAP_NS) & ~gone
        late[events.next_launch[events.drains]] = False
        at = np.flatnonzero(late & (work.kind.take(events.row) != COPY))
        idle_ns = events.idle_ns.take(at)
        own_ns = min(int(idle_ns.sum()), unclaimed_ns)
        if len(at) < _LEAST_LATE_LAUNCHES or own_ns < _NEEDLESS * self.working_ns:
            return
        count = self._scaled(len(at))
        yield Claim(
            Cause.LAUNCHING,
            _NORMAL,
            self._scaled(idle_ns.sum()),
            self._scaled(own_ns),
            count,
            self._scaled((work.end - work.start).take(events.row[at]).sum()),
            count,
            self._scaled(idle_ns.sum()),
            self.places.enclosing(frames.take(at), idle_ns),
            is_guessed=bool(events.call[at[0]] < 0),
        )


def _least_share(suspect: Suspect, times: int, steps: int) -> float:
    if suspect.is_frequent or suspect.cause in (Cause.COMPILATION, Cause.ALLOCATOR):
        return _NEEDLESS
    if suspect.cause == Cause.SYNCHRONIZATION and steps:
        is_avoidable = round(times / steps) >= MANY_WAITS and not suspect.is_in_library
        return _NORMAL if is_avoidable else _NEEDED
    return _NORMAL if suspect.cause in OTHER_CODE else _NAMED
