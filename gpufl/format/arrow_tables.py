"""A capture's rows as Arrow tables, for the Python API and the exports.

Importing pyarrow takes longer than a small report does, so the report must not import this module.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpufl.errors import CaptureFormatError
from gpufl.format.directory import StoredCapture
from gpufl.format.file_reader import all_tables
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.columns import FIELDS, TIMES, ColumnType
from gpufl.model.rows import Rows
from gpufl.model.series import SERIES

# Texts are dictionary-encoded, since ten million rows share a few hundred names.
TEXT = pa.dictionary(pa.int32(), pa.string())
_ARROW_TYPES: Mapping[ColumnType, pa.DataType] = {
    "text": TEXT,
    "int32": pa.int32(),
    "int64": pa.int64(),
}
# `process` is an index into the capture's files.
_PROCESS_COLUMNS = {"pid": pa.int32(), "process": pa.int32()}
_TELEMETRY = pa.schema(
    {
        "time_ns": pa.int64(),
        "device": pa.int32(),
        "gpu": pa.int32(),
        "uuid": pa.string(),
        **{n: pa.int64() if each.unit == "mask" else pa.float64() for n, each in SERIES.items()},
        **_PROCESS_COLUMNS,
    }
)


def stored_schema(table: str) -> pa.Schema:
    """Return the stored columns, with the process's, and with `name` where there is a symbol."""
    stored = {name: _ARROW_TYPES[kind] for name, kind in FIELDS[table].items()}
    return pa.schema(
        {**({"name": TEXT} if "symbol" in stored else {}), **stored, **_PROCESS_COLUMNS}
    )


class ArrowTables:
    """Builds a capture's tables, and the dictionaries of their text columns."""

    def __init__(self, stored: StoredCapture) -> None:
        self._stored = stored

    def table(self, name: str, left_out: Container[int] = ()) -> pa.Table:
        """Return a stored table, or "telemetry", with the rows of each process not `left_out`."""
        if name == "telemetry":
            tracks = (track for track in self._stored.tracks if track.process not in left_out)
            return pa.Table.from_batches(map(self._telemetry_batch, tracks), _TELEMETRY)
        schema, batches = stored_schema(name), []
        for index, file in enumerate(self._stored.files):
            if file.has_rows(name) and index not in left_out:
                rows = file.tables.get(name) or all_tables(file)[name]
                columns = [self.column(index, name, rows, field) for field in schema.names]
                batches.append(pa.record_batch(columns, schema=schema))
        return pa.Table.from_batches(batches, schema)

    def column(
        self, index: int, table: str, rows: Rows, field: str, at: Array | slice = slice(None)
    ) -> pa.Array:
        """Return a column of the stored schema for some rows of the process with this index."""
        stored, template = self._stored, rows.template[at]
        if field in _PROCESS_COLUMNS:
            value = stored.files[index].metadata.pid if field == "pid" else index
            return pa.array(np.full(len(template), value, np.int32))
        if field == "name" and "symbol" in FIELDS[table]:
            codes = stored.names.codes(index, rows.templates["symbol"]).take(template)
            return pa.DictionaryArray.from_arrays(codes, self.names, safe=False)
        if field in TIMES:
            times = rows.start[at] if field == "start_ns" else rows.times(at)[1]
            return pa.array(times, mask=times == 0 if len(rows.untimed) else None)
        kind = FIELDS[table][field]
        if not rows.has(field):
            return pa.nulls(len(template), _ARROW_TYPES[kind])
        if kind == "text":
            codes = stored.texts.codes(index, rows.templates[field]).take(template)
            return pa.DictionaryArray.from_arrays(codes, self.texts, safe=False)
        values = np.ascontiguousarray(rows.values(field, at), kind)
        return pa.array(values, mask=values == 0 if field in rows.zero_is_null else None)

    @cached_property
    def texts(self) -> pa.Array:
        return _dictionary(self._stored.texts)

    @cached_property
    def names(self) -> pa.Array:
        return _dictionary(self._stored.names)

    def _telemetry_batch(self, track: Track) -> pa.RecordBatch:
        constants = {
            "device": track.device,
            "gpu": track.gpu.gpu,
            "uuid": track.gpu.uuid,
            "pid": self._stored.files[track.process].metadata.pid,
            "process": track.process,
        }
        columns = {"time_ns": pa.array(track.time_ns)}
        for column in _TELEMETRY:
            if (values := track.series.get(column.name)) is not None:
                known = pa.array(np.nan_to_num(values), mask=np.isnan(values))
                columns[column.name] = known.cast(column.type, safe=False)
            elif column.name not in columns:
                value = pa.scalar(constants.get(column.name), column.type)
                columns[column.name] = pa.repeat(value, len(track.time_ns))
        return pa.RecordBatch.from_pydict(columns, _TELEMETRY)


def _dictionary(strings: list[str]) -> pa.Array:
    array = pa.array(strings, pa.string())
    if isinstance(array, pa.ChunkedArray):
        raise CaptureFormatError("The capture has over 2 GiB of names. Open fewer files.")
    return array
