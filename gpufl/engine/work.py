"""A process's kernels, copies and fills, as one sequence in order of start for each device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_by_key
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks, end_to_end
from gpufl.model.names.families import is_communication
from gpufl.model.rows import Rows

COMPUTE, COMMUNICATION, COPY = range(3)  # The kinds of work. A fill counts as a copy.


class WorkNames:
    """Numbers the names of all work: first the kernels, then the kinds of copy, then the fill."""

    def __init__(self, whole: StoredCapture) -> None:
        self._kernels, self._kinds = whole.names, whole.texts

    def __getitem__(self, code: int) -> str:
        if (kind := code - len(self._kernels)) < 0:
            return self._kernels[code]
        return f"memcpy {self._kinds[kind]}" if kind < len(self._kinds) else "memset"

    def codes(self, process: ProcessView, table: str) -> Array:
        """Return each template's index into these names."""
        if table == "kernels":
            return process.codes(table, "symbol")
        if table == "memcpys":
            return process.codes(table, "kind") + len(self._kernels)
        return np.full(process.rows[table].template_count, len(self._kernels) + len(self._kinds))


@dataclass
class Work:
    """Some of a device's finished work, selected or not. Its times are not clipped."""

    device: DeviceWork
    position: Array  # Each one's index in the DeviceWork.
    start: Array
    end: Array
    template: Array  # An index into the templates of WorkTables.
    call: Array  # The row of the launch call, or -1.
    selected: Array | None  # A mask, or None if there is no filter.

    @property
    def kind(self) -> Array:
        kinds: Array = self.device.tables.kinds.take(self.template)
        return kinds

    def own_start(self, at: Array) -> Array:
        """Return when each of these stopped waiting for earlier kernels of its stream."""
        starts: Array = self.start[at]
        if self.device.process.has_waits("kernels"):
            starts += self.device.tables.take(self.device.rows.take(self.position[at]), "wait")[0]
        return starts

    def name_code(self, at: Array | int) -> Array:
        """Return each row's index into WorkNames."""
        codes: Array = self.device.tables.name_codes[self.template[at]]
        return codes


class WorkTables:
    """The three work tables end to end, with their rows and their templates numbered throughout.

    `name_codes`, `devices` and `kinds` have an entry for each template. Each column of rows is kept
    as a head and a tail, so that the kernels' part, which is the long one, is never copied.
    """

    def __init__(self, process: ProcessView) -> None:
        kernels, copies, fills = tables = [process.rows[name] for name in WORK_TABLES]
        self.process, self.names, self.kernels = process, WorkNames(process.whole), len(kernels)
        self.name_codes = np.concatenate([self.names.codes(process, name) for name in WORK_TABLES])
        self.devices = np.concatenate([rows.shared("device") for rows in tables])
        self.kinds = np.full(len(self.devices), COPY, np.int8)
        communicates = process.templates_where("kernels", "symbol", is_communication)
        self.kinds[: len(communicates)] = np.where(communicates, COMMUNICATION, COMPUTE)
        first_fill = len(communicates) + copies.template_count
        columns = {
            "start": [rows.start for rows in tables],
            "duration": [rows.duration for rows in tables],
            "template": [
                kernels.template,
                np.add(copies.template, len(communicates), dtype=np.intp),
                np.add(fills.template, first_fill, dtype=np.intp),
            ],
            "call": [process.call_of[name] for name in WORK_TABLES],
        }
        if (waits := process.stream_waits) is not None:
            columns["wait"] = [waits, *(np.broadcast_to(np.int8(0), len(e)) for e in tables[1:])]
        if process.is_filtered:
            columns["selected"] = [process.selected_mask(name) for name in WORK_TABLES]
        self._columns = {key: (own[0], end_to_end(*own[1:])) for key, own in columns.items()}

    def take(self, rows: Array, *names: str) -> list[Array]:
        """Return these rows of each named column. Numbers come as int64."""
        others, rows = np.flatnonzero(rows >= self.kernels), rows.astype(np.intp, copy=False)
        in_tail = rows[others] - self.kernels
        if has_kernels := len(others) < len(rows):
            # A kernel stands in for the other work, so that the rows to read stay close together.
            rows = np.where(rows < self.kernels, rows, rows.min()) if len(others) else rows
        found = []
        for head, tail in (self._columns[name] for name in names):
            values = head.take(rows) if has_kernels else np.empty(len(rows), head.dtype)
            values = values if head.dtype == np.bool_ else values.astype(np.int64, copy=False)
            values[others] = tail[in_tail]
            found.append(values)
        return found


@dataclass
class DeviceWork:
    """All the finished work of one process on one device, by start time."""

    tables: WorkTables
    number: int  # The CUDA ordinal.
    rows: Array  # Indices into `tables`.
    start: Array

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def process(self) -> ProcessView:
        return self.tables.process

    def take(self, positions: Array) -> Work:
        rows, start = self.rows.take(positions), self.start.take(positions)
        end, template, call = self.tables.take(rows, "duration", "template", "call")
        end += start
        selected = self.tables.take(rows, "selected")[0] if self.process.is_filtered else None
        return Work(self, positions, start, end, template, call, selected)

    def ends(self, positions: slice) -> Array:
        end: Array = self.start[positions] + self.tables.take(self.rows[positions], "duration")[0]
        return end

    def kernels_before(self, times: Array) -> Array:
        """Return how many kernels started before each time."""
        others = self.start[self.rows >= self.tables.kernels]
        counts: Array = np.searchsorted(self.start, times) - np.searchsorted(others, times)
        return counts

    def selected_so_far(self, positions: Array) -> Array:
        """Return the count of selected work up to and including each of these positions."""
        if not self.process.is_filtered:
            return positions + 1
        counts = np.zeros(len(positions), np.int64)
        for block in blocks(len(self)):
            so_far = np.append(0, np.cumsum(self.tables.take(self.rows[block], "selected")[0]))
            counts += so_far.take(positions + 1 - block.start, mode="clip")
        return counts


def by_device(process: ProcessView) -> Iterator[DeviceWork]:
    """Yield the work of each device on which the process finished any."""
    rows = [process.rows[name] for name in WORK_TABLES]
    if not any(rows):
        return
    tables = WorkTables(process)
    for device in (devices := np.unique(tables.devices).tolist()):
        start, order = _by_start(rows, device if len(devices) > 1 else None)
        if len(order):
            yield DeviceWork(tables, device, order, start)


def _by_start(tables: Sequence[Rows], device: int | None) -> tuple[Array, Array]:
    """Return the starts in order, and their rows. Work must have finished and run forwards."""
    firsts = [0, *accumulate(map(len, tables))]

    def of_block(block: slice) -> tuple[Array, Array]:
        starts, numbers = [], []
        for rows, first in zip(tables, firsts, strict=False):
            own = slice(max(block.start - first, 0), max(block.stop - first, 0))
            start = rows.start[own]
            usable = (start > 0) & (rows.duration[own] >= 0)
            if device is not None:
                usable &= rows.values("device", own) == device
            at = np.flatnonzero(usable)
            starts.append(start.take(at))
            numbers.append(at + (first + own.start))
        return np.concatenate(starts), np.concatenate(numbers, dtype=np.int32, casting="unsafe")

    return sorted_by_key(of_block, blocks(firsts[-1]), firsts[-1])
