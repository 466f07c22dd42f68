"""Reads how long one process took, in all and in each of its steps."""

from __future__ import annotations

import threading
from dataclasses import dataclass

import numpy as np

from gpufl.engine.gaps import HostActivity
from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.loops import LEAST_TURNS
from gpufl.engine.steps.types import Steps
from gpufl.engine.sweep import WorkBlock, sweep
from gpufl.engine.work import COMMUNICATION, by_device
from gpufl.model.arrays import Array, search_sorted
from gpufl.model.blocks import looked_up

_PARTS = 512
# Measuring a launch with the counters changes its duration by at most this share and this time.
COUNTERS_SHARE, COUNTERS_NS = 0.25, 4_000


@dataclass(eq=False)
class Loop:
    """A process's steps. Each array has an entry for each step that was measured."""

    count: int  # This many are selected, with the warm-up and those that were not measured.
    selected: Array  # A mask of the steps within the filters that gpufl did not pause.
    steady: Array  # A mask of the steady ones among them, or of all if --steps names them.
    wall_ns: Array
    busy_ns: Array
    kernel_ns: Array
    scale: float = 1  # In a very long run, each step that was measured stands for this many.

    @property
    def mean_ns(self) -> float:
        """The mean of all steps after the warm-up."""
        first = self.steady.argmax()
        return float(self.wall_ns[first:][self.selected[first:]].mean())

    @property
    def median_ns(self) -> float:
        return float(np.median(self.wall_ns[self.steady]))


@dataclass(eq=False)
class Timeline:
    """The selected time of one process, on the device that it kept busiest."""

    process: int  # This is its index in the capture's files.
    rank: int | None
    parts_ns: Array  # The wall time is cut into parts that have equally many pieces of work.
    busy_ns: float
    loop: Loop | None
    steps: Steps | None = None  # These are the compared_steps(), if they were kept.
    communication_share: float = 0  # Collectives ran for this share of its steady steps, or of all.
    slack_ns: int = 0  # The launches that the counters measured may have added this much.

    @property
    def wall_ns(self) -> float:
        return float(self.parts_ns.sum())

    @property
    def idle_ns(self) -> float:
        """The idle time of all its steps at their steady pace, or else of its whole run."""
        if not (loop := self.loop):
            return self.wall_ns - self.busy_ns
        return loop.count * float(np.median((loop.wall_ns - loop.busy_ns)[loop.steady]))


def compared_steps(process: ProcessView) -> Steps | None:
    """Return the steps that a loop's masks are of."""
    return process.steps if process.is_filtered else process.some_steps


def read_timeline(process: ProcessView) -> Timeline | None:
    """Return None if the process finished no selected work."""
    steps = compared_steps(process)
    host, readers = HostActivity(process), []
    for device in by_device(process):
        readers.append(reader := _Reader(len(device), steps))
        sweep(device, host, [reader.read])
    busiest = max(readers, key=lambda reader: reader.busy_ns, default=None)
    return busiest.timeline(process, steps) if busiest else None


def _loop(process: ProcessView, steps: Steps, busy_ns: Array, idle_ns: Array) -> Loop | None:
    chosen = process.chosen_steps if process.is_filtered else np.ones(len(steps), np.bool_)
    if process.period:
        chosen = chosen & (steps.start >= process.period[0]) & (steps.end <= process.period[1])
    chosen = chosen & process.steps_in_ranges(steps)
    selected = chosen & ~steps.paused
    steady = selected if process.by_steps else selected & steps.usual
    if np.count_nonzero(steady) < (1 if process.by_steps else LEAST_TURNS - 1):
        return None
    # A range may cover only a part of each step.
    wall_ns = busy_ns + idle_ns if process.by_range else steps.durations.astype(float)
    scale, busy_ns = steps.total / len(steps), np.minimum(busy_ns, wall_ns)
    count = round(scale * np.count_nonzero(chosen))
    return Loop(count, selected, steady, wall_ns, busy_ns, steps.kernel_ns, scale)


class _Reader:
    """Sums a device's busy and idle time by part and by step, as the report selects them."""

    def __init__(self, pieces: int, steps: Steps | None) -> None:
        self._pieces = pieces
        # The steps and the times between them take turns, from before the first to after the last.
        self._edges = np.stack([steps.start, steps.end], 1).ravel() if steps else np.zeros(1, int)
        self._parts = np.zeros(_PARTS)
        self._busy, self._idle, self._communication = np.zeros((3, len(self._edges) + 1))
        self._lock = threading.Lock()

    def read(self, block: WorkBlock) -> None:
        work, gaps = block.work, block.gaps
        end = work.end if work.selected is None else work.end * work.selected
        reach = block.reach if work.selected is None else np.maximum.accumulate(end)
        begun = np.maximum(work.start, np.append(0, reach[:-1]))[block.first :]
        busy = np.maximum(end[block.first :] - begun, 0)
        part = work.position.astype(np.int64) * _PARTS // self._pieces
        talks = np.flatnonzero(block.kind[block.first :] == COMMUNICATION)
        with self._lock:
            self._parts += np.bincount(part[block.first :], busy, _PARTS)
            self._parts += np.bincount(part.take(gaps.after), gaps.lengths, _PARTS)
            self._add(self._busy, begun, busy)
            self._add(self._idle, gaps.start, gaps.lengths)
            self._add(self._communication, begun[talks], busy[talks])

    def _add(self, sums: Array, times: Array, amounts: Array) -> None:
        slots = search_sorted(self._edges, times, "right")
        first = slots.min(initial=len(self._edges))
        own = np.bincount(slots - first, amounts)
        sums[first : first + len(own)] += own

    @property
    def busy_ns(self) -> float:
        return float(self._busy.sum())

    def timeline(self, process: ProcessView, steps: Steps | None) -> Timeline | None:
        if not len(parts := self._parts[self._parts > 0]):
            return None
        loop = _loop(process, steps, self._busy[1::2], self._idle[1::2]) if steps else None
        talking, whole = self._communication.sum(), parts.sum()
        if loop:
            talking, whole = (
                e[loop.steady].sum() for e in (self._communication[1::2], loop.wall_ns)
            )
        rank, share = process.file.metadata.rank, float(talking / max(whole, 1))
        kernels = process.rows["kernels"]
        is_measured = kernels.shared("measured") != 0
        measured = looked_up(is_measured, kernels.template).sum() if is_measured.any() else 0
        slack_ns = COUNTERS_NS * int(measured)
        return Timeline(process.index, rank, parts, self.busy_ns, loop, steps, share, slack_ns)
