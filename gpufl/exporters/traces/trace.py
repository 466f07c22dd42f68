"""A capture as trace viewers want it: processes with slices on tracks, steps and counters."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TypeVar

from gpufl.engine.collectives.communicators import Communicators
from gpufl.engine.memory.levels import Levels, levels_of
from gpufl.engine.selection import SelectedCapture, origin_ns
from gpufl.engine.timeline.outline import LATEST_NS, Outline
from gpufl.engine.timeline.steps import StepMarks, step_marks
from gpufl.engine.timeline.telemetry import TelemetrySteps, telemetry_steps
from gpufl.exporters.export import Export
from gpufl.exporters.traces.labels import text_keys
from gpufl.exporters.traces.slices import ProcessSlices

_FIRST_SPARE_ID = 1 << 23  # Linux's ids end at 2**22.
USABLE_IDS = range(2**31)

Key = TypeVar("Key")


class Trace:
    """What all of a trace's files share. Times count from `origin_ns`, and none is negative."""

    def __init__(self, view: SelectedCapture, found: dict[int, Outline]) -> None:
        self.view, self.communicators = view, Communicators(view.whole)
        # Only the processes that have slices are here.
        self.outlines = {index: each for index, each in found.items() if each.devices}
        self.whole = Outline()
        for each in self.outlines.values():
            self.whole.add(each)
        self.text_keys = text_keys(self.whole.payload_kinds)
        origin = origin_ns(view.whole) or _first_reading_ns(view)
        self.origin_ns = min(max(origin, 0), LATEST_NS, self.whole.first_ns)
        self.first_ns = self.whole.first_ns - self.origin_ns if self.whole.last_ns else 0
        self.telemetry: dict[int, list[TelemetrySteps]] = defaultdict(list)  # By process.
        for steps in telemetry_steps(view, self.origin_ns):
            self.telemetry[steps.track.process].append(steps)
        self._memory = {
            at: each.memory_devices for at, each in found.items() if each.memory_devices
        }
        self.processes = sorted({*self.outlines, *self.telemetry, *self._memory})

    def devices(self, index: int) -> list[int]:
        """Return the devices that a process has slices on, HOST first, and then its other GPUs."""
        shown = sorted(self.outlines[index].devices) if index in self.outlines else []
        shown += [steps.track.device for steps in self.telemetry.get(index, ())]
        shown += self._memory.get(index, ())
        return list(dict.fromkeys(shown))

    def slices(self, index: int) -> ProcessSlices:
        return ProcessSlices(self.view.process(index), self.outlines[index], self.origin_ns)

    def steps(self, index: int) -> Iterator[StepMarks]:
        if (held := self.outlines[index].steps) is None:
            yield from step_marks(self.view.process(index), self.origin_ns)
        for number, start, end, remark in held or ():
            start, end = (each.clip(self.origin_ns) - self.origin_ns for each in (start, end))
            yield StepMarks(number, start, end, remark)

    def memory(self, index: int) -> Iterable[Levels]:
        return levels_of(self.view.process(index), self.origin_ns) if index in self._memory else ()


def outline_trace(export: Export) -> Trace:
    """Return the export's trace, and add what the user should know about it to the notices."""
    trace = Trace(export.view, export.outlines)
    if "kernel" not in export.measured_passes or not trace.processes:
        export.warn_of_no_times("The trace")
    elif not export.was_recorded("host_calls"):
        export.notes.append("The capture has no host calls, so the trace has no arrows.")
    if trace.whole.unfinished_work:
        export.notes.append(
            'Work without times is marked on the tracks named "unfinished" '
            f"({trace.whole.unfinished_work:,} in all)."
        )
    return trace


def _first_reading_ns(view: SelectedCapture) -> int:
    """Return time 0 for a capture in which no event has a time, as when the only kernel faulted."""
    found = telemetry_steps(view, 0)
    samples = (int(steps.time_ns[0]) for steps in found if steps.names)
    return min((*samples, *(steps.xids[0][0] for steps in found if steps.xids)), default=0)


def spare_ids(taken: Container[int | None]) -> Iterator[int]:
    return (number for number in itertools.count(_FIRST_SPARE_ID) if number not in taken)


def keep_apart(wanted: Mapping[Key, int | None]) -> dict[Key, int]:
    """Give each key the pid or tid that it wants, or a spare one if that is taken or unusable.

    Viewers merge tracks that share an id, and pids repeat across hosts.
    """
    spare = spare_ids(set(wanted.values()))
    given: dict[int, Key] = {}
    for key, number in wanted.items():
        is_free = number is not None and number in USABLE_IDS and number not in given
        given[number if number is not None and is_free else next(spare)] = key
    return {key: number for number, key in given.items()}
