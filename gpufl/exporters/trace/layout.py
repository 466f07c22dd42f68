"""Puts every row on a track where nothing hides it, and hands the rows out in order of time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpufl.engine.arrow_columns import values
from gpufl.engine.launches import WORK_TABLES, call_of
from gpufl.engine.selection import origin_ns, view_of
from gpufl.engine.timeline.lanes import assign_lanes, assign_nested_lanes
from gpufl.engine.timeline.telemetry import telemetry_steps
from gpufl.exporters.batches import batches
from gpufl.exporters.trace.events import (
    TABLES,
    UNFINISHED,
    Arguments,
    Label,
    arguments_of,
    labels_of,
)
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group

HOST = -1  # in place of a device
_ALL_THREADS, _THREAD, _STREAM, _UNFINISHED = range(4)  # kinds of track, from top to bottom
_LATEST_NS = 2**62  # a damaged time must not overflow
_BATCH_ROWS, _BATCH_BYTES = 1 << 15, 8 << 20


class Track(NamedTuple):
    process: int
    device: int
    kind: int
    number: int  # of the thread or the stream
    lane: int  # above 0 for what would overlap the others

    @property
    def is_thread(self) -> bool:
        return self.kind == _THREAD

    @property
    def own_id(self) -> int | None:
        """The thread's or the stream's, for its first lane."""
        return self.number if self.kind in (_THREAD, _STREAM) and not self.lane else None

    @property
    def name(self) -> str:
        names = ("ranges of all threads", "thread {}", "stream {}", "unfinished")
        return names[self.kind].format(self.number)


@dataclass
class Batch:
    """Slices that follow each other, and come from one table."""

    slices: Array  # indices into the arrays of the Trace
    arguments: Arguments


class Trace:
    """Arrays with an item for each slice, in order of process and start.

    Times count from `origin_ns`. A row without times is an instant on a track of its own, where its
    launch call ended, or else where its process was last seen.
    """

    def __init__(self, stored: StoredCapture) -> None:
        self._tables = [stored.table(name).combine_chunks() for name in TABLES]
        sizes = [table.num_rows for table in self._tables]
        self._firsts = np.cumsum([0, *sizes])
        process, call = self._column("process"), self._calls(stored)
        untimed = np.concatenate([each["end_ns"].is_null().to_numpy() for each in self._tables])
        start, end = self._times(origin_ns(stored) or _first_reading_ns(stored), untimed)
        _place_untimed(start, end, untimed, process, call)

        is_range = np.arange(len(call)) < sizes[0]
        self._rows = np.lexsort((-end, ~is_range, start, process))
        self.process, self.untimed = process[self._rows], untimed[self._rows]
        self.start_ns, self.end_ns = start[self._rows], end[self._rows]
        del start, end
        position = np.empty(len(call), np.int64)
        position[self._rows] = np.arange(len(call))
        call = np.where(untimed, -1, call)[self._rows]
        # The slice that launched this one, or -1.
        self.call: Array = np.where((call < 0) | untimed[call], -1, position[call])
        del call, position
        self.labels, self.label = self._label()
        self.tracks, self.track = self._lay_out()
        self.telemetry = telemetry_steps(view_of(stored), self.origin_ns)

    def _column(self, name: str, absent: int = 0) -> Array:
        """Of all tables, end to end."""
        return np.concatenate(
            [
                values(table, name)
                if name in table.column_names
                else np.full(table.num_rows, absent, np.int8)
                for table in self._tables
            ]
        )

    def _calls(self, stored: StoredCapture) -> Array:
        rows = np.concatenate([call_of(stored, name) for name in WORK_TABLES])
        launched = np.where(rows < 0, -1, rows + self._firsts[1])
        return np.concatenate([np.full(self._firsts[2], -1), launched])

    def _times(self, origin: int, untimed: Array) -> tuple[Array, Array]:
        start, end = (self._column(name).clip(0, _LATEST_NS) for name in ("start_ns", "end_ns"))
        self.origin_ns = int(start.min(where=~untimed, initial=min(max(origin, 0), _LATEST_NS)))
        return start - self.origin_ns, np.maximum(start, end) - self.origin_ns

    def _label(self) -> tuple[list[Label], Array]:
        labels: list[Label] = []
        parts = []
        for name, table in zip(TABLES, self._tables, strict=True):
            own, codes = labels_of(name, table) if table.num_rows else ([], np.zeros(0, np.int32))
            parts.append(codes + len(labels))
            labels += own
        label = np.concatenate(parts)[self._rows]
        unfinished, codes = np.unique(label[self.untimed], return_inverse=True)
        label[self.untimed] = len(labels) + codes
        return labels + [Label(UNFINISHED, labels[at].name) for at in unfinished], label

    def _lay_out(self) -> tuple[list[Track], Array]:
        device = self._column("device", HOST)[self._rows]
        on_host = self._rows < self._firsts[2]
        kind = np.where(on_host, np.int8(_THREAD), np.int8(_STREAM))
        kind[self._column("all_threads")[self._rows] != 0] = _ALL_THREADS
        kind[self.untimed] = _UNFINISHED
        number = (self._column("thread") + self._column("stream"))[self._rows]
        number[(kind == _ALL_THREADS) | self.untimed] = 0
        place, _ = group(self.process, device, kind, number)

        lane = np.zeros(len(place), np.int32)
        for chosen, assign in (
            ((kind == _THREAD) | (kind == _ALL_THREADS), assign_nested_lanes),
            (kind == _STREAM, assign_lanes),
        ):
            lane[chosen] = assign(self.start_ns[chosen], self.end_ns[chosen], place[chosen])
        track, examples = group(place, lane)
        keys = [each[examples] for each in (self.process, device, kind, number, lane)]
        order = np.lexsort(keys[::-1])
        tracks = [Track(*key) for key in zip(*(each[order].tolist() for each in keys), strict=True)]
        return tracks, np.argsort(order).astype(np.int32)[track]

    @cached_property
    def processes(self) -> list[int]:
        """Those that have slices or telemetry."""
        sampled = {steps.track.process for steps in self.telemetry}
        return sorted(sampled | {track.process for track in self.tracks})

    @cached_property
    def first_ns(self) -> int:
        return int(self.start_ns.min()) if len(self.start_ns) else 0

    @cached_property
    def correlation_id(self) -> Array:
        """Each slice's, or 0 where it has none."""
        ids: Array = self._column("correlation_id")[self._rows]
        return ids

    def slices_of(self, process: int) -> slice:
        first, last = np.searchsorted(self.process, np.array([process, process + 1], np.int32))
        return slice(int(first), int(last))

    def tracks_of(self, process: int) -> range:
        first, last = np.searchsorted(self._track_processes, [process, process + 1])
        return range(first, last)

    @cached_property
    def _track_processes(self) -> Array:
        return np.array([track.process for track in self.tracks], np.int64)

    @cached_property
    def _name_bytes(self) -> Array:
        return np.array([len(label.name) for label in self.labels], np.int32)

    def batches(self, slices: slice = slice(0, None)) -> Iterator[list[Batch]]:
        """Runs of neighbouring slices, each split by table."""
        for run in batches(self._name_bytes[self.label[slices]], _BATCH_ROWS, _BATCH_BYTES):
            chosen = np.arange(run.start, run.stop) + slices.start
            rows = self._rows[chosen]
            table_of = np.searchsorted(self._firsts, rows, "right") - 1
            parts = []
            for index in np.flatnonzero(np.bincount(table_of)):
                mine = table_of == index
                (whole,) = self._tables[index].to_batches()
                taken = whole.take(rows[mine] - self._firsts[index])
                parts.append(Batch(chosen[mine], arguments_of(TABLES[index], taken)))
            yield parts


def _first_reading_ns(stored: StoredCapture) -> int:
    """Time 0 where nothing else has a time, as when the only kernel faulted."""
    found = telemetry_steps(view_of(stored), 0)
    samples = (int(steps.time_ns[0]) for steps in found if steps.names)
    return min((*samples, *(steps.xids[0][0] for steps in found if steps.xids)), default=0)


def _place_untimed(start: Array, end: Array, untimed: Array, process: Array, call: Array) -> None:
    if not untimed.any():
        return
    end[untimed] = 0
    last_seen = np.zeros(process.max() + 1, np.int64)
    np.maximum.at(last_seen, process, end)
    launched = call[untimed]
    start[untimed] = end[untimed] = np.where(
        launched < 0, last_seen[process[untimed]], end[launched]
    )
