"""Each event's name and arguments in a trace, in the words of PyTorch's profiler."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from gpufl.engine.process_rows import strings_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.timeline.outline import PAUSE
from gpufl.engine.timeline.payloads import Field
from gpufl.engine.timeline.steps import REMARKS, StepMarks
from gpufl.exporters.byte_columns import column_of
from gpufl.exporters.traces.json_text import integers
from gpufl.exporters.traces.pieces import Choice, Part
from gpufl.model.arrays import Array, runs
from gpufl.model.columns import FIELDS, TEXT
from gpufl.model.rows import Rows

# Work without times gets its own category, since readers expect a duration in PyTorch's.
UNFINISHED = "unfinished"
STEP_CATEGORY, STEP_TRACK = "step", "steps"
# Each key of a payload takes a column as long as the batch of events.
_MOST_PAYLOAD_KEYS = 256
_POWERS_OF_TEN = 10 ** np.arange(1, 19)

Label: TypeAlias = tuple[str, str]  # A category and a name.
Value: TypeAlias = int | str | tuple[int, ...]
Arguments: TypeAlias = Mapping[str, Value | None]  # One that is None is left out.
Columns: TypeAlias = "dict[str, pa.Array]"  # Each is null where an event lacks that argument.


def named_steps(steps: Iterable[StepMarks]) -> Iterator[tuple[StepMarks, list[Part]]]:
    """Yield some steps with their names, such as "step 0 (warm-up)", which JSON need not escape."""
    remarks = column_of(each.encode() for each in REMARKS)
    for marks in steps:
        # Numbers that have as many digits need no padding.
        for run in runs(np.searchsorted(_POWERS_OF_TEN, marks.number, "right")):
            own = StepMarks(*(each[run] for each in marks))
            yield own, [b"step ", integers(own.number), Choice(remarks, own.remark)]


def _call_label(name: str) -> Label:
    return "cuda_runtime" if name.startswith("cuda") else "cuda_driver", name


def _copy_label(kind: str, source: str | None, destination: str | None) -> Label:
    ends = ((memory or "unknown").replace("_", " ").title() for memory in (source, destination))
    return "gpu_memcpy", f"Memcpy {kind} ({' -> '.join(ends)})"


# For each table, the text fields that name an event, and the function that takes them.
LABELS: dict[str, tuple[tuple[str, ...], Callable[..., Label]]] = {
    "ranges": (("name",), lambda name: ("user_annotation", name)),
    "marks": (("name",), lambda name: ("mark", name)),
    "host_calls": (("name",), _call_label),
    "pauses": ((), lambda: ("pause", PAUSE)),
    "kernels": (("symbol",), lambda name: ("kernel", name)),
    "memcpys": (("kind", "source_memory", "destination_memory"), _copy_label),
    "memsets": ((), lambda: ("gpu_memset", "Memset")),
}

_AXES = {part: tuple(f"{part}_{axis}" for axis in "xyz") for part in ("grid", "block", "cluster")}
_SHARED_BYTES = ("static_shared_bytes", "dynamic_shared_bytes", "shared_bytes")
_WORK = ("device", "context", "stream", "graph_id")
_SHAPE = ("registers", *_SHARED_BYTES, "measured", *(a for each in _AXES.values() for a in each))
# For each table, the fields of its templates that become arguments.
SHARED_FIELDS = {
    "ranges": ("domain", "dtype", "flops", "bytes", "cut"),
    "marks": ("domain",),
    "host_calls": (),
    "pauses": ("thread",),
    "kernels": (*_WORK, *_SHAPE),
    "memcpys": (*_WORK, "copies"),
    "memsets": _WORK,
}
_RENAMED = {"graph_id": "graph id", "registers": "registers per thread"}
_USUAL = {"cut": 0, "measured": 0, "copies": 1, "domain": "", "dtype": ""}  # Not worth showing.


def listed(process: ProcessView, table: str, field: str, templates: Array) -> list[Value | None]:
    """Return a field's value in each of these templates. A symbol gives its kernel's name."""
    if FIELDS[table][field] != TEXT:
        return [*process.rows[table].listed(field, templates)]
    known, codes = strings_of(process.whole, field), process.codes(table, field)[templates]
    return [known[code] if code >= 0 else None for code in codes.tolist()]


def shared_arguments(process: ProcessView, table: str, templates: Array) -> Iterator[Arguments]:
    """Yield the arguments that all events of each template have."""
    columns = {name: listed(process, table, name, templates) for name in SHARED_FIELDS[table]}
    for name in columns.keys() & _USUAL.keys():
        columns[name] = [None if value == _USUAL[name] else value for value in columns[name]]
    if table == "kernels":
        columns["shared memory"] = [
            static + dynamic if isinstance(static, int) and isinstance(dynamic, int) else both
            for static, dynamic, both in zip(*map(columns.pop, _SHARED_BYTES), strict=True)
        ]
        for part, axes in _AXES.items():
            sizes = zip(*map(columns.pop, axes), strict=True)
            columns[part] = [None if None in each else each for each in sizes]
    names = [_RENAMED.get(name, name) for name in columns]
    for values in zip(*columns.values(), strict=True) if columns else [()] * len(templates):
        yield dict(zip(names, values, strict=True))


def numbers_of(rows: Rows, field: str, at: Array) -> tuple[Array, Array]:
    """Return a field's values in these rows, and a mask of those that are not null."""
    values = rows.values(field, at).astype(np.int64, copy=False)
    is_nullable = field in rows.zero_is_null or not rows.has(field)
    return values, values != 0 if is_nullable else np.ones(len(at), np.bool_)


def own_columns(rows: Rows, table: str, at: Array) -> Columns:
    """Return the arguments that differ from row to row, except the ids of calls and of nodes."""
    if table == "pauses":  # Readers take an event with a `correlation` for a launch call.
        launch = rows.values("correlation_id", at).astype(np.int64)
        return {"launch": pa.array(launch, mask=launch == 0)}
    if table not in ("memcpys", "memsets"):
        return {}
    (size, is_known), duration_ns = numbers_of(rows, "bytes", at), rows.duration[at]
    rate = pa.array(size / duration_ns.clip(1), mask=~is_known | (duration_ns <= 0))
    return {"bytes": pa.array(size, mask=~is_known), "memory bandwidth (GB/s)": rate}


def text_keys(kinds: Iterable[tuple[str, str, str]]) -> set[tuple[str, str]]:
    """Take `Outline.payload_kinds`, and return each table and key that is written as text."""
    by_key: dict[tuple[str, str], set[str]] = defaultdict(set)
    for table, key, kind in kinds:
        by_key[table, key].add(kind)
    return {key for key, own in by_key.items() if len(own) > 1 or "" in own}


def payload_columns(
    table: str, fields: Iterable[Field], count: int, as_text: Container[tuple[str, str]]
) -> Columns:
    """Return a column for each key. `as_text` is what text_keys() gives."""
    by_key: dict[str, list[Field]] = defaultdict(list)
    for field in fields:
        by_key[field.key].append(field)
    columns = {}
    for key, own in islice(by_key.items(), _MOST_PAYLOAD_KEYS):
        values = own[0].values
        if len(own) > 1 or (table, key) in as_text:
            values = np.array(
                [str(value) for each in own for value in each.values.tolist()], object
            )
        index = np.full(count, -1)
        index[np.concatenate([each.at for each in own])] = np.arange(len(values))
        is_taken = key in SHARED_FIELDS[table] or key in columns
        columns[f"payload {key}" if is_taken else key] = pa.array(values).take(
            pa.array(index, mask=index < 0)
        )
    return columns
