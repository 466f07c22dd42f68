"""Turns a file's chunks into checked Rows, without ever expanding a row to its full width."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from gpufl.format.capture_file import CaptureFile
from gpufl.format.decoding.packing import (
    Bundle,
    Chunk,
    bundle,
    distinct,
    neighbours,
    parse_chunk,
    plain_chunk,
)
from gpufl.format.layout import TableLayout
from gpufl.format.metadata import InvalidError
from gpufl.model.arrays import Array
from gpufl.model.blocks import filled, in_blocks, in_threads, looked_up, rows_where
from gpufl.model.columns import FIELDS, OWN_FIELDS, TABLES, TEXT, TIMES
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.rows import Rows

# Chunks are decoded once they hold this much memory, in their buffers and their columns' objects.
_MOST_PENDING_BYTES = 32 << 20
_BYTES_OF_A_COLUMN = 300
# A file's size says how much room its rows need, unless it is damaged or they are in parts.
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 32

_MAX_LABEL_BYTES = 256
_MAX_TIME_NS = 2**63 - 1
_MAX_SUM = 2**62  # numpy's integer sums wrap without an error.


class RowCollector:
    """Gathers the chunks of rows of one file and its parts, and decodes them in batches."""

    def __init__(self, file: CaptureFile, file_bytes: int) -> None:
        self._file, self._file_bytes, self._seen_bytes = file, file_bytes, 0
        self._names = {layout.id: name for name, layout in file.layouts.items()}
        self._pending: dict[str, list[Chunk]] = defaultdict(list)
        self._pending_bytes = 0
        self._decoders: dict[str, RowDecoder] = {}

    def add(self, table: int, payload: memoryview) -> bool:
        """Take a chunk, and return False if it is malformed."""
        self._pending_bytes += len(payload)
        self._seen_bytes += len(payload)
        if (name := self._names.get(table)) is not None:
            layout, counts = self._file.layouts[name], self._file.row_counts
            row_bytes, fields = layout.dtype.itemsize, len(layout.packed)
            try:
                chunk = (
                    parse_chunk(payload, row_bytes, fields)
                    if fields
                    else plain_chunk(payload, row_bytes)
                )
            except InvalidError:
                return False
            counts[name] = counts.get(name, 0) + chunk.rows
            if chunk.rows and name in FIELDS:
                self._pending[name].append(chunk)
                self._pending_bytes += _BYTES_OF_A_COLUMN * (2 + fields)
        if self._pending_bytes > _MOST_PENDING_BYTES:
            growth = 2 * self._file_bytes / self._seen_bytes
            self._decode_pending(min(max(growth, _LEAST_GROWTH), _MOST_GROWTH))
        return True

    def _decode_pending(self, growth: float) -> None:
        for name, chunks in self._pending.items():
            layout, groups = self._file.layouts[name], list(neighbours(chunks))
            bundled = partial(bundle, layout, OWN_FIELDS.get(name, ()))
            if name not in self._decoders:
                self._decoders[name] = RowDecoder(name, layout)
            self._decoders[name].add(in_threads(bundled, groups, len(groups)), growth)
        self._pending.clear()
        self._pending_bytes = 0

    def finish(self) -> int:
        """Give the file its rows, once it has all its strings. Return how many were left out."""
        self._decode_pending(growth=1)
        file, dropped, firsts = self._file, 0, {}
        for name, decoder in self._decoders.items():
            rows = possible_rows(decoder.rows(), file.layouts[name], file.strings)
            dropped += file.row_counts[name] - len(rows)
            file.tables[name], file.row_counts[name] = rows, len(rows)
            # A block may be far older than the window or the part that has its row.
            if len(rows.start) > len(rows.untimed) and name != "allocations":
                starts = rows.start[rows.timed()] if len(rows.untimed) else rows.start
                firsts[name] = int(starts.min())
        file.first_ns = min(firsts.values(), default=None)
        of_work = (first for name, first in firsts.items() if "stream" in FIELDS[name])
        file.first_work_ns = min(of_work, default=None)
        return dropped


class RowDecoder:
    """Appends bundles to long columns, so that a file is never in memory beside its rows."""

    def __init__(self, table: str, layout: TableLayout) -> None:
        self._table, self._layout = table, layout
        self._minus = {field.name: field.minus for field in layout.packed}
        self._widths = {name: layout.dtype[name].itemsize for name in layout.dtype.names or ()}
        wide = all(self._widths.get(name) == 8 for name in TIMES)
        self._has_durations = wide and self._minus.get("end_ns") == "start_ns"
        self._templates: list[Array] = []  # Each bundle's templates.
        self._edges = [0]  # The row at which each bundle starts, and the end.
        self._template = np.empty(0, np.uint16)  # Each row's index into its bundle's templates.
        # The columns as they are stored. One that is all zeros is left out.
        self._columns: dict[str, Array] = {}

    def add(self, bundles: Sequence[Bundle], growth: float) -> None:
        """Append bundles, and reserve `growth` times the room. Unused room costs nothing."""
        done, first = self._edges[-1], len(self._templates)
        for each in bundles:
            self._templates.append(each.templates)
            self._edges.append(self._edges[-1] + len(each.template))
        count, room = self._edges[-1], len(self._template)
        room = room if count <= room else int(count * growth)

        def fitted(old: Array | None, width: int) -> Array:
            if old is not None and len(old) == room and old.itemsize >= width:
                return old
            new = long_zeros(room, f"u{width if old is None else max(width, old.itemsize)}")
            if old is not None:
                new[:done] = old[:done]
            return new

        self._template = fitted(self._template, max(each.template.itemsize for each in bundles))
        for name in bundles[0].columns:
            if name in self._columns or not all(each.columns[name].is_zero for each in bundles):
                self._columns[name] = fitted(self._columns.get(name), self._width(name, bundles))

        def write(at: int) -> None:
            rows = slice(*self._edges[first + at : first + at + 2])
            self._template[rows] = bundles[at].template
            for name, values in self._columns.items():
                values[rows] = bundles[at].columns[name].values(values.dtype)

        in_threads(write, range(len(bundles)), len(bundles))

    def _width(self, name: str, bundles: Sequence[Bundle]) -> int:
        if name == "end_ns" and self._has_durations:
            return 4 if all(each.columns[name].bound < 2**31 for each in bundles) else 8
        return 8 if name in self._minus.values() else self._widths[name]

    def rows(self) -> Rows:
        """Return the rows unchecked. A time from 2**63 on shows as a negative start or end."""
        own = OWN_FIELDS.get(self._table, ())
        shared, template = self._merged_templates(bool(own))
        others = [name for name in self._widths if name not in own]
        templates = {name: shared[name] for name in others if name not in self._minus}
        # A writer may pack any field, but the analysis expects all that repeat in templates.
        packed = {name: self._values(name) for name in others if name in self._minus}
        if packed and not own:  # Rows of counts hardly repeat, so each is its own template.
            templates = {name: each[template] for name, each in templates.items()} | packed
            template = np.arange(len(template), dtype=np.min_scalar_type(len(template)))
        else:
            for name, values in packed.items():
                template, templates = _with_field(template, templates, name, values)
        for name, values in templates.items():
            kind = FIELDS[self._table][name]
            templates[name] = values.astype(np.int64 if kind == TEXT else kind)
        for name in (name for name, column in TABLES[self._table].items() if column.is_multiple):
            stored = templates.get(name, np.zeros_like(next(iter(templates.values())), np.int64))
            templates[name] = np.where(stored == 0, 1, stored)
        named = (name for name in own if name in self._widths and name not in TIMES)
        columns = {name: self._values(name) for name in named}
        start, duration = self._times() if own else (np.empty(0, np.int64),) * 2
        nullable = frozenset(self._layout.zero_is_null)
        return Rows(template, templates, columns, start, duration, zero_is_null=nullable)

    def _merged_templates(self, only_distinct: bool) -> tuple[Array, Array]:
        """Return the merged templates of all bundles, and each row's index into them."""
        parts, local, dtype = self._templates, self._template, self._layout.dtype
        if len(parts) == 1:
            return parts[0], local[: self._edges[-1]]
        firsts = [0, *accumulate(map(len, parts))]
        joined = np.concatenate([each.view(f"V{dtype.itemsize}") for each in parts]).view(dtype)
        templates, codes = distinct(joined) if only_distinct else (joined, np.arange(len(joined)))
        wide_enough = np.promote_types(local.dtype, np.min_scalar_type(len(templates)))
        codes, template = codes.astype(wide_enough), local.astype(wide_enough, copy=False)

        def renumber(at: int) -> None:
            rows = slice(*self._edges[at : at + 2])
            template[rows] = codes[firsts[at] :].take(template[rows])

        in_threads(renumber, range(len(parts)), len(parts))
        return templates, template[: self._edges[-1]]

    def _stored(self, name: str) -> Array:
        if name not in self._columns:
            return np.broadcast_to(np.uint8(0), self._edges[-1])
        return self._columns[name][: self._edges[-1]]

    def _values(self, name: str) -> Array:
        """Return a field's values, no wider than the field. Those of eight bytes are signed."""
        values = self._stored(name)
        if (minus := self._minus.get(name)) is not None:
            values = np.add(values, self._stored(minus), dtype=np.uint64)
        if values.itemsize > (width := self._widths[name]):
            values = values.astype(f"u{width}")
        return values.view(np.int64) if values.itemsize == 8 else values

    def _times(self) -> tuple[Array, Array]:
        """Return each row's start and duration."""
        start = self._values("start_ns").astype(np.int64, copy=False)
        if self._has_durations and "end_ns" in self._columns:
            duration = self._stored("end_ns")
            return start, duration.view(f"i{duration.itemsize}")
        return start, self._values("end_ns") - start


def _with_field(
    template: Array, templates: dict[str, Array], name: str, values: Array
) -> tuple[Array, dict[str, Array]]:
    """Move a column into the templates, and split those in whose rows it differs."""
    kinds, codes = np.unique(values, return_inverse=True)
    keys = template.astype(np.int64) * len(kinds) + codes
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    split = {each: old[template[first]] for each, old in templates.items()}
    return numbers, {**split, name: values[first]}


def possible_rows(rows: Rows, layout: TableLayout, strings: Sequence[bytes]) -> Rows:
    """Return the freshly decoded rows that can be real, and set which of them have no times."""
    by_template = _impossible_templates(rows, layout, strings)
    by_time = _check_times(rows) if len(rows.start) else None
    if by_time is None and not by_template.any():
        return rows
    marks = looked_up(by_template, rows.template)
    return rows.only(~marks if by_time is None else ~(marks | by_time))


def _impossible_templates(rows: Rows, layout: TableLayout, strings: Sequence[bytes]) -> Array:
    marks = np.zeros(rows.template_count, np.bool_)
    for name in layout.string_fields:
        numbers = rows.templates[name]
        marks |= numbers >= len(strings)
        if name in layout.label_fields:
            named = (number for number in set(numbers.tolist()) if number < len(strings))
            if too_long := [each for each in named if len(strings[each]) > _MAX_LABEL_BYTES]:
                marks |= np.isin(numbers, too_long)
    for name in layout.counts:
        counts = rows.templates[name].view(np.uint64)
        too_large = counts > np.uint64(_MAX_SUM // len(rows))
        if too_large.any() and looked_up(counts, rows.template).sum(dtype=np.float64) > _MAX_SUM:
            marks |= too_large
    return marks


def _check_times(rows: Rows) -> Array | None:
    """Set `rows.untimed`, and return a mask of the rows with an impossible time, if any have."""
    start, duration = rows.start, rows.duration

    def is_plain(block: slice) -> bool:
        begun, ns = start[block], duration[block]
        forwards = begun.min() > 0 and ns.min() >= 0
        return bool(forwards and int(begun.max()) + int(ns.max()) <= _MAX_TIME_NS)

    if all(in_blocks(is_plain, len(rows))):
        return None

    def is_untimed(block: slice) -> Array:
        marks = np.zeros(block.stop - block.start, np.bool_)
        for name, times in zip(TIMES, rows.times(block), strict=True):
            if name in rows.zero_is_null:
                marks |= times == 0
        return marks

    def is_impossible(block: slice) -> Array:
        begun, ended = rows.times(block)
        # CUPTI gives some copies that never began the highest start, and no end.
        marks: Array = ((begun < 0) | (ended < 0)) & ~(untimed[block] & (begun == -1))
        return marks

    def zeroed(times: Array) -> Array:
        return filled(lambda block: times[block] * ~untimed[block], len(rows), times.dtype)

    untimed = filled(is_untimed, len(rows), np.bool_)
    impossible = filled(is_impossible, len(rows), np.bool_)
    rows.untimed = rows_where(untimed.__getitem__, len(rows))
    if len(rows.untimed):
        rows.start, rows.duration = zeroed(start), zeroed(duration)
    return impossible if impossible.any() else None
