"""What a trace needs to know of each process before it lays out any of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpufl.engine.intervals import NEVER
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.memory.levels import levels_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.timeline.payloads import Payloads
from gpufl.engine.timeline.steps import StepMarks, step_marks
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks, in_blocks
from gpufl.model.columns import PAYLOAD_OWNERS
from gpufl.model.workers import in_processes

HOST = -1  # This stands in for the device of a call or a range.
HOST_TABLES = ("ranges", "marks", "host_calls", "pauses")
SLICE_TABLES = (*HOST_TABLES, *WORK_TABLES)
PAUSE = "gpufl uses the counters"  # Every pause has this name.
LATEST_NS = 2**62  # Times are cut to this, so that a damaged one cannot overflow a sum.
LARGEST_ID = 2**52  # JavaScript's numbers must also hold some spare ids above this exactly.
_HELD_STEPS = 1 << 20


@dataclass
class Outline:
    """The extent of a process's selected events."""

    devices: set[int] = field(default_factory=set)  # Those that have events, and perhaps HOST.
    first_ns: int = NEVER
    last_ns: int = 0
    unfinished_work: int = 0
    # These bound the correlation ids from 0 up to LARGEST_ID.
    least_id: int = LARGEST_ID
    highest_id: int = 0
    # Each table and key of a payload, with each `Field.kind` that it has.
    payload_kinds: set[tuple[str, str, str]] = field(default_factory=set)
    # These two are of one process, and do not add up.
    memory_devices: list[int] = field(default_factory=list)  # Those that have levels of memory.
    steps: list[StepMarks] | None = None  # On the clock of the rows, or None if left for later.

    def add(self, more: Outline) -> None:
        self.devices |= more.devices
        self.payload_kinds |= more.payload_kinds
        self.first_ns = min(self.first_ns, more.first_ns)
        self.last_ns = max(self.last_ns, more.last_ns)
        self.unfinished_work += more.unfinished_work
        self.least_id = min(self.least_id, more.least_id)
        self.highest_id = max(self.highest_id, more.highest_id)


def slice_times(
    process: ProcessView, table: str, rows: Array | slice
) -> tuple[Array, Array, Array]:
    """Return the starts and ends that a trace shows, and a mask of the rows without times."""
    start, end = process.rows[table].times(rows)
    untimed = start == 0
    # Only ranges are clipped: one around the whole program would dwarf the selected period.
    if table == "ranges":
        start, end = process.clipped(start), process.clipped(end)
    start = np.maximum(np.minimum(start, LATEST_NS, dtype=np.int64), 0)
    return start, np.maximum(np.minimum(end, LATEST_NS, dtype=np.int64), start), untimed


def outlines_of(view: SelectedCapture) -> dict[int, Outline]:
    """Return each selected process's outline. Where workers share this, they find the steps too."""
    indices, workers = np.flatnonzero(view.processes).tolist(), view.whole.workers

    def outline(index: int) -> Outline:
        found = _outline_of(process := view.process(index))
        if (
            workers > 1
            and len(process.turns.cuts if process.turns else ()) * len(indices) <= _HELD_STEPS
        ):
            found.steps = list(step_marks(process, 0))
        return found

    return dict(zip(indices, in_processes(outline, indices, workers), strict=True))


def _outline_of(process: ProcessView) -> Outline:
    whole = Outline(memory_devices=[each.pool.device for each in levels_of(process, 0)])
    for table in SLICE_TABLES:
        if count := len(process.rows[table]):
            for part in in_blocks(partial(_of_block, process, table), count):
                whole.add(part)
    if len(process.rows["payloads"]):
        payloads = Payloads(process)
        for table in PAYLOAD_OWNERS:
            for block in blocks(len(process.rows[table])):
                rows = np.flatnonzero(process.selected_mask(table)[block]) + block.start
                found = payloads.fields(table, rows)
                whole.payload_kinds |= {(table, each.key, each.kind) for each in found}
    return whole


def _of_block(process: ProcessView, table: str, block: slice) -> Outline:
    rows, at = process.rows[table], process.selected_rows(table, block)
    start, end, untimed = slice_times(process, table, at)
    if not len(start):
        return Outline()
    found = Outline({HOST})
    if table not in HOST_TABLES:
        devices = rows.shared("device")
        if devices.min() < devices.max():
            devices = devices[np.flatnonzero(np.bincount(rows.template[at]))]
        found = Outline(set(devices.tolist()), unfinished_work=int(np.count_nonzero(untimed)))
    if untimed.any():
        start, end = start[~untimed], end[~untimed]
    found.first_ns, found.last_ns = int(start.min(initial=NEVER)), int(end.max(initial=0))
    if rows.has("correlation_id"):
        ids = rows.values("correlation_id", at)
        if ids.min() < 0 or int(ids.max()) >= LARGEST_ID:
            ids = ids[(ids >= 0) & (ids.astype(np.int64) < LARGEST_ID)]
        if len(ids):
            found.least_id, found.highest_id = int(ids.min()), int(ids.max())
    return found
