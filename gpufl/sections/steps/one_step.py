"""The work and the gaps of a single step, and how two steps differ."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.host.causes import Cause as HostCause
from gpufl.engine.host.periods import host_time
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.types import Steps
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, rows_in, sum_by
from gpufl.model.blocks import rows_where
from gpufl.model.summary import Location
from gpufl.sections.steps.types import Cause, Difference

_MOST_DIFFERENCES = 3
_LEAST_PART = 0.1  # A difference is listed if it is this much of the time that the step lost.


class _Place(NamedTuple):
    """A line of the user's, or else the name of some work."""

    file: str
    line: int
    name: str | None = None


class StepWork:
    """The work that one step launched. Its gaps are those of the device that it kept busiest."""

    def __init__(self, process: ProcessView, steps: Steps, number: int) -> None:
        self.process, self.number = process, number
        self.start, self.end = int(steps.start[number]), int(steps.end[number])
        self.rows = {name: self._rows_of(name) for name in WORK_TABLES}
        self._gaps = start, end = self._find_gaps()
        paused_ns = int(process.pauses.within(start, end).sum())
        self.duration_ns = self.end - self.start - paused_ns
        self.idle_ns = int((end - start).sum()) - paused_ns

    def _rows_of(self, table: str) -> Array:
        count = len(self.process.rows[table])
        return rows_where(lambda at: self.process.steps_of(table, at) == self.number, count)

    def _find_gaps(self) -> tuple[Array, Array]:
        tables = [(self.process.rows[name], at) for name, at in self.rows.items()]
        start, end = np.concatenate([rows.times(at) for rows, at in tables], axis=1)
        start, end = start.clip(self.start, self.end), end.clip(self.start, self.end)
        device = np.concatenate([rows.values("device", at) for rows, at in tables])
        totals = sum_by({"device": device, "ns": end - start}, ["device"], ["ns"])
        self.device = int(totals["device"][totals["ns"].argmax()])
        own = (device == self.device) & (start < end)
        start, end = intervals.union(start[own], end[own])
        return np.append(self.start, end), np.append(start, self.end)

    def _place(self, line_frame: int, name: str | None = None) -> _Place:
        frame = self.process.stacks[line_frame]
        return _Place(frame.file, frame.line) if frame.line else _Place("", 0, name)

    @cached_property
    def work(self) -> tuple[Counter[_Place], Counter[_Place]]:
        """The count and the time of the work from each place."""
        process, names = self.process, WorkNames(self.process.whole)
        counts, times = Counter[_Place](), Counter[_Place]()
        for table, at in self.rows.items():
            columns = {
                "line": process.stacks.user_line.take(process.frames_of(table, at)),
                "name": names.codes(process, table).take(process.rows[table].template[at]),
                "count": np.ones(len(at), np.int64),
                "ns": process.rows[table].duration[at] - process.waits(table, at),
            }
            totals = sum_by(columns, ["line", "name"], ["count", "ns"])
            for line, name, count, ns in rows_in(totals):
                counts[place := self._place(line, names[name])] += count
                times[place] += ns
        return counts, times

    def largest(self, count: int) -> list[Cause]:
        """Return the kernels, kinds of copy or fills with the most time."""
        process, names, times = self.process, WorkNames(self.process.whole), Counter[str]()
        for table, at in self.rows.items():
            columns = {
                "name": names.codes(process, table).take(process.rows[table].template[at]),
                "ns": process.rows[table].duration[at] - process.waits(table, at),
            }
            for name, ns in rows_in(sum_by(columns, ["name"], ["ns"])):
                times[names[name]] += ns
        return [{"what": name, "duration_ns": ns} for name, ns in times.most_common(count)]

    @cached_property
    def idle(self) -> Counter[tuple[_Place, HostCause]]:
        """The idle time by where the host was, and what it was doing."""
        spent, found = host_time(self.process, *self._gaps), Counter[tuple[_Place, HostCause]]()
        line = self.process.stacks.user_line.take(spent.frame)
        columns = {"line": line, "cause": spent.cause, "ns": spent.ns}
        for at, cause, ns in rows_in(sum_by(columns, ["line", "cause"], ["ns"])):
            found[self._place(at), HostCause(cause)] += ns
        return found


def differences(slow: StepWork, typical: StepWork) -> list[Difference]:
    """Return what took more time in the slow step than in the typical one, the most first."""
    (counts, times), (usual_counts, usual_times) = slow.work, typical.work
    found = []
    for place, ns in (times - usual_times).items():
        more = max(counts[place] - usual_counts[place], 0)
        found.append(_difference("more work" if more else "longer work", ns, place, more))
    lost, causes = Counter[_Place](), dict[_Place, str]()
    for (place, cause), ns in (slow.idle - typical.idle).most_common():
        lost[place] += ns
        causes.setdefault(place, cause.words)
    found += [_difference("idle", ns, place, host=causes[place]) for place, ns in lost.items()]
    found.sort(key=lambda each: -each["duration_ns"])
    least_ns = _LEAST_PART * (slow.duration_ns - typical.duration_ns)
    others = (each for each in found[1:_MOST_DIFFERENCES] if each["duration_ns"] >= least_ns)
    return [*found[:1], *others]


def _difference(
    what: str, ns: int, place: _Place, launches: int = 0, host: str | None = None
) -> Difference:
    call_site: Location = {"file": place.file, "line": place.line}
    return {
        "what": what,
        "duration_ns": ns,
        "launches": launches,
        "name": place.name,
        "host": host,
        "call_site": call_site if place.line else None,
    }
