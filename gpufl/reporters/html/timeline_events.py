"""Looks up what the page shows of the event that stands for each slice of the timeline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.job import row_frames
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.timeline.layout import by_table, table_of, template_names
from gpufl.engine.timeline.outline import PAUSE
from gpufl.engine.timeline.payloads import Payloads
from gpufl.engine.timeline.tracks import TABLES_OF_LAYER
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group, split
from gpufl.model.columns import FIELDS, LAUNCH_SHAPE, PAYLOAD_OWNERS
from gpufl.model.names.families import is_communication
from gpufl.model.wording import clip, size
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

LONGEST_RANGE = 1000  # The table of ranges cuts names here too, so both searches see one text.
_SHAPE_FIELDS = ("bytes", "copies", "measured", *LAUNCH_SHAPE)


class EventName(NamedTuple):
    text: str
    kind: str
    kernel: int | None = None  # An index into the summary's kernels.


def describe_name(name: int, whole: StoredCapture, report: Report[Summary]) -> EventName:
    table, code = table_of(name)
    if table == "memsets":
        return EventName("memset", "copy")
    if table == "pauses":
        return EventName(PAUSE, "pause")
    if table == "kernels":
        text = whole.names[code]
        kind = "communication" if is_communication(text) else "kernel"
        return EventName(report.short(text), kind, report.kernel_index.get(text))
    text = whole.texts[code]
    if table == "memcpys":
        return EventName(clip(f"memcpy {text}"), "copy")
    if table in TABLES_OF_LAYER["ranges"]:
        return EventName(clip(text, LONGEST_RANGE), table.removesuffix("s"))
    return EventName(clip(text), "sync" if call_kind(text) == "sync" else "call")


@dataclass
class SliceEvents:
    """Each array has an entry for each slice. The last two are -1 unless that is a single event."""

    name: Array
    frame: Array  # Its innermost frame in the stacks of its own process, or 0.
    launch: Array  # The slice of its launch call, if that has one to itself.
    detail: Array  # An index into `details`.
    details: list[str | tuple[int, ...]]  # The payloads of ranges and marks, and work's shapes.


def look_up(view: SelectedCapture, process: Array, event: Array, is_alone: Array) -> SliceEvents:
    """Take each slice's process and longest event, and whether that is its only one."""
    name, frame, launch, detail = np.empty((4, len(event)), np.int64)
    numbers: dict[str | tuple[int, ...], int] = {}
    for index, at in split(process):
        part = _of_process(view.process(index), event[at], is_alone[at])
        name[at], frame[at], launch[at] = part.name, part.frame, np.append(at, -1)[part.launch]
        own = [numbers.setdefault(each, len(numbers)) for each in part.details]
        detail[at] = np.array([*own, -1])[part.detail]
    return SliceEvents(name, frame, launch, detail, list(numbers))


def _of_process(process: ProcessView, event: Array, is_alone: Array) -> SliceEvents:
    name, frame = np.zeros((2, len(event)), np.int64)
    launched_by, detail = np.full((2, len(event)), -1)
    calls = call_slices = np.empty(0, np.int64)
    details: list[str | tuple[int, ...]] = []
    for table, at, rows in by_table(event):
        name[at] = template_names(process, table).take(process.rows[table].template[rows])
        frame[at] = row_frames(process, table, rows)
        at, rows = at[is_alone[at]], rows[is_alone[at]]
        if table == "host_calls":
            calls, call_slices = np.sort(rows), at[np.argsort(rows)]
        elif table in PAYLOAD_OWNERS:
            texts = Payloads(process).texts(table, rows)
            detail[at[list(texts)]] = len(details) + np.arange(len(texts))
            details += texts.values()
        elif table in WORK_TABLES and len(rows):
            launched_by[at] = process.call_of[table][rows]
            shapes, index = _shapes(process, table, rows)
            detail[at] = len(details) + index
            details += shapes
    found = np.searchsorted(calls, launched_by)
    is_found = np.append(calls, -1)[found] == launched_by
    launch = np.where(is_found, np.append(call_slices, -1)[found], -1)
    return SliceEvents(name, frame, launch, detail, details)


def _shapes(process: ProcessView, table: str, at: Array) -> tuple[list[tuple[int, ...]], Array]:
    """Return the distinct arguments for shape_text() among these rows, and each row's index."""
    rows = process.rows[table]
    index, first = group(rows.template[at])
    keys = {name: rows.values(name, at[first]) for name in _SHAPE_FIELDS}
    keys["copies"] = keys["copies"].clip(1)  # A fill counts as one copy.
    is_unknown = keys["bytes"] == 0
    is_unknown &= "bytes" in FIELDS[table] and (
        "bytes" in rows.zero_is_null or not rows.has("bytes")
    )
    columns = (each.tolist() for each in (is_unknown, *keys.values()))
    return list(zip(*columns, strict=True)), index


def shape_text(
    size_is_unknown: int, copied_bytes: int, copies: int, measured: int, *extents: int
) -> str:
    if not any(extents):
        amount = "size unknown" if size_is_unknown else size(copied_bytes)
        return f"{copies:,} copies, {amount}" if copies > 1 else amount
    return f"grid {extents[:3]}, block {extents[3:]}" + ", measured by the counters" * bool(
        measured
    )
