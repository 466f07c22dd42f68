"""Writes the tables as Parquet or CSV files, a batch of rows at a time."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import CSVWriter

from gpufl.exporters.byte_columns import batches
from gpufl.exporters.export import Export, Plan, Writer, first_line, plain_files
from gpufl.exporters.formats import ALL_TABLES, NVTX_TABLES, OPTIONAL_TABLES, TABLES
from gpufl.exporters.tables import SelectedTables
from gpufl.format.arrow_tables import TEXT
from gpufl.model.passes import PASSES

_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 32 << 20
# These columns only count up, so Parquet's dictionary encoding would not shrink them.
_COUNTING = {"start_ns", "end_ns", "time_ns", "correlation_id"}
# Spreadsheets skip leading space, and some take the full-width signs too. A leading apostrophe
# gets another, so that taking one off always gives the name back.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# Every CSV header is quoted throughout, and has these two columns side by side.
_OUR_HEADER = re.compile(rb'(?:"\w+",)*(?:"pid","process"|"process","pid")(?:,"[^"]+")*\n')


class _BatchWriter(Protocol):
    """A writer of pyarrow's."""

    def write_table(self, table: pa.Table) -> None: ...


class _FileFormat(NamedTuple):
    suffix: str
    writer: Callable[[BinaryIO, pa.Schema], contextlib.AbstractContextManager[_BatchWriter]]
    is_ours: Callable[[Path], bool]  # Whether gpufl wrote an existing file.
    as_cell: Callable[[str], str] | None = None  # How each text is changed, also in the header.


def _plan_tables(export: Export, form: _FileFormat) -> Plan:
    """Plan a file for each table."""
    stored = export.view.whole.files
    more = [name for name in OPTIONAL_TABLES if any(file.has_rows(name) for file in stored)]
    names = [export.table] if export.table else [*TABLES, *more, *_telemetry_tables(export)]
    if unmeasured := [name for name in names if not was_measured(name, export)]:
        export.notes.append(f"Not recorded, and so empty: {', '.join(unmeasured)}.")
    tables = SelectedTables(export.view, export.processes)

    def outdated(folder: Path, written: Collection[str]) -> list[Path]:
        possible = (table + form.suffix + packed for table in ALL_TABLES for packed in ("", ".gz"))
        others = plain_files(folder / name for name in possible if name not in written)
        return list(filter(form.is_ours, others))

    files: dict[str, Writer] = {
        name + form.suffix: partial(_write_tables, tables, form, [name]) for name in names
    }
    if export.table:
        return Plan(files)
    return Plan(files, outdated, partial(_write_tables, tables, form, names))


def _write_tables(
    tables: SelectedTables, form: _FileFormat, names: Sequence[str], *streams: BinaryIO
) -> None:
    """Write the tables side by side, so that each process is read only once."""
    files: dict[str, _TableFile] = {}
    with contextlib.ExitStack() as stack:
        for name, part in tables.parts(names):
            if name not in files:
                schema = _plain_schema(part, form.as_cell or str)
                writer = stack.enter_context(form.writer(streams[names.index(name)], schema))
                files[name] = _TableFile(writer, schema, form.as_cell)
            files[name].add(part)
        for file in files.values():
            file.flush()


def _telemetry_tables(export: Export) -> list[str]:
    """Return those that are worth a file. Every launch listens for Xids, and few ever hear one."""
    tracks = export.view.whole.tracks
    if any(len(track.time_ns) for track in tracks):
        return ["telemetry", "xids"]
    return ["xids"] if any(track.xids for track in tracks) else []


def was_measured(table: str, export: Export) -> bool:
    if table in ("host_calls", "ranges", "frames"):
        return export.was_recorded(table)
    if table in (*NVTX_TABLES, "collectives"):
        files = export.view.whole.files
        return any(table in file.layouts and file.metadata.recorded("ranges") for file in files)
    if table == "host_samples":
        is_known = any(table in file.layouts for file in export.view.whole.files)
        return is_known and export.was_recorded("frames") and export.was_recorded("host_calls")
    if table == "telemetry":
        return table in _telemetry_tables(export)
    if table == "xids":
        return any(track.gpu.hears_xids for track in export.view.whole.tracks)
    stored = "sass_counts" if table == "sass" else table
    passes = export.measured_passes
    return table == "processes" or any(stored in PASSES[name].tables for name in passes)


def _plain_schema(table: pa.Table, heading: Callable[[str], str]) -> pa.Schema:
    """Return the table's schema with plain text in place of dictionary-encoded text."""
    return pa.schema(
        (heading(field.name), pa.large_string() if field.type == TEXT else field.type)
        for field in table.schema
    )


class _TableFile:
    """Spells out the texts of a table's parts, and writes them in batches of a limited size."""

    def __init__(
        self, writer: _BatchWriter, schema: pa.Schema, as_cell: Callable[[str], str] | None
    ) -> None:
        self._writer, self._schema, self._as_cell = writer, schema, as_cell
        self._words: dict[int, tuple[pa.Array, pa.Array]] = {}
        self._held: list[pa.Table] = []
        self._rows = self._bytes = 0

    def add(self, table: pa.Table) -> None:
        for part in table.to_batches():
            columns, words = part.columns, {}
            text_bytes = np.zeros(len(part), np.int64)
            for at, column in enumerate(columns):
                if self._as_cell and column.type == pa.string():
                    column = column.dictionary_encode()
                if column.type == TEXT:
                    columns[at], words[at] = column.indices, self._spelled(at, column.dictionary)
                    text_bytes += (
                        pc.binary_length(words[at]).take(columns[at]).fill_null(0).to_numpy()
                    )
            for rows in batches(text_bytes, _BATCH_ROWS, _BATCH_BYTES):
                count, size = rows.stop - rows.start, int(text_bytes[rows].sum())
                if self._rows + count > _BATCH_ROWS or self._bytes + size > _BATCH_BYTES:
                    self.flush()
                plain = (
                    words[at].take(column[rows]) if at in words else column[rows]
                    for at, column in enumerate(columns)
                )
                self._held.append(pa.Table.from_arrays(list(plain), schema=self._schema))
                self._rows, self._bytes = self._rows + count, self._bytes + size
                # Every table that is being written may hold rows, so each holds only few.
                if 4 * self._rows > _BATCH_ROWS or 4 * self._bytes > _BATCH_BYTES:
                    self.flush()

    def _spelled(self, column: int, dictionary: pa.Array) -> pa.Array:
        """Return the texts as they are written. Most parts have the dictionary of the last one."""
        if column not in self._words or not self._words[column][0].equals(dictionary):
            words = dictionary.cast(pa.large_string())
            if self._as_cell:
                words = pa.array(map(self._as_cell, words.to_pylist()), words.type)
            self._words[column] = dictionary, words
        return self._words[column][1]

    def flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held))
        self._held, self._rows, self._bytes = [], 0, 0


def plan_parquet(export: Export) -> Plan:
    writer = partial(_parquet_writer, export)
    return _plan_tables(export, _FileFormat(".parquet", writer, _has_our_metadata))


def _parquet_writer(
    export: Export, stream: BinaryIO, schema: pa.Schema
) -> contextlib.AbstractContextManager[_BatchWriter]:
    import pyarrow.parquet as pq  # It is slow to load, and CSV does without it.

    schema = schema.with_metadata({"gpufl": json.dumps(export.metadata())})
    repeating = [name for name in schema.names if name not in _COUNTING]
    writer: contextlib.AbstractContextManager[_BatchWriter]
    writer = pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=repeating)
    return writer


def _has_our_metadata(path: Path) -> bool:
    import pyarrow.parquet as pq

    with contextlib.suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return b"gpufl" in (pq.read_metadata(file).metadata or ())
    return False


def plan_csv(export: Export) -> Plan:
    """No text in these files can act as a spreadsheet's formula, nor can a metric's name."""
    return _plan_tables(export, _FileFormat(".csv", CSVWriter, _has_our_header, as_text_cell))


def as_text_cell(text: str) -> str:
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) else text


def _has_our_header(path: Path) -> bool:
    return _OUR_HEADER.fullmatch(first_line(path)) is not None
