"""The tables of the Python API, as Parquet and CSV."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.device.xid_codes import explain
from gpufl.engine.selection import view_of
from gpufl.engine.timeline.telemetry import xids_in
from gpufl.exporters.batches import batches
from gpufl.exporters.provenance import Provenance
from gpufl.format.arrow_tables import TEXT
from gpufl.format.directory import StoredCapture
from gpufl.sections.samples import totals as samples
from gpufl.sections.sass import totals as sass

_PROCESSES = pa.schema(
    {
        **dict.fromkeys(("process", "pid"), pa.int32()),
        "rank": pa.int64(),
        **dict.fromkeys(("host", "program"), TEXT),
        "run": pa.int32(),
        **dict.fromkeys(("passes", "end"), TEXT),
        "dropped": pa.int64(),
    }
)
_XIDS = pa.schema(
    {
        **dict.fromkeys(("time_ns", "code"), pa.int64()),
        **dict.fromkeys(("meaning", "side"), TEXT),
        **dict.fromkeys(("device", "gpu"), pa.int32()),
        "uuid": TEXT,
        **dict.fromkeys(("pid", "process"), pa.int32()),
    }
)
_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 32 << 20
# Spreadsheets skip leading space, and some take the full-width signs too. A leading apostrophe
# gets another, so that taking one off always gives the name back.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def table_named(name: str, stored: StoredCapture, about: Provenance) -> pa.Table:
    if name == "pc_samples":
        return samples.by_instruction(stored.table(name))
    if name == "sass":
        return sass.by_instruction(stored)
    if name == "xids":
        return _xids(stored, about)
    if name != "processes":
        return stored.table(name)
    rows = [
        {**each, "passes": "+".join(each["passes"]), "dropped": min(each["dropped"], 2**63 - 1)}
        for each in about.processes
    ]
    return pa.Table.from_pylist(rows, _PROCESSES)


def _xids(stored: StoredCapture, about: Provenance) -> pa.Table:
    view = view_of(stored)
    rows = [
        {
            "time_ns": time_ns,
            "code": code,
            **explain(code)._asdict(),
            "device": track.device,
            "gpu": track.gpu.gpu,
            "uuid": track.gpu.uuid,
            "pid": about.processes[track.process]["pid"],
            "process": track.process,
        }
        for track in view.tracks
        for time_ns, code in xids_in(track, view)
    ]
    return pa.Table.from_pylist(rows, _XIDS)


def write_parquet(table: pa.Table, about: Provenance, stream: BinaryIO) -> None:
    import pyarrow.parquet as pq

    schema = _plain_schema(table).with_metadata({"gpufl": json.dumps(about.as_json())})
    # Parquet's own dictionaries hold what repeats. Times and ids only count up.
    counting = {"start_ns", "end_ns", "time_ns", "correlation_id"} & set(schema.names)
    repeating = [name for name in schema.names if name not in counting]
    with pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=repeating) as writer:
        for part in _plain_parts(table, schema, lambda texts: texts):
            writer.write_table(part)


def write_csv(table: pa.Table, about: Provenance, stream: BinaryIO) -> None:
    from pyarrow import csv

    # The names of extra metrics come from the capture.
    table = table.rename_columns([_as_text_cell(name) for name in table.column_names])
    for at, field in enumerate(table.schema):
        if pa.types.is_string(field.type):  # only a dictionary's texts are made safe
            table = table.set_column(at, field.name, table[at].dictionary_encode())
    schema = _plain_schema(table)
    with csv.CSVWriter(stream, schema) as writer:
        for part in _plain_parts(table, schema, _as_text_cells):
            writer.write_table(part)


def _as_text_cell(text: str) -> str:
    text = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return f"'{text}" if _FORMULA.match(text) else text


def _as_text_cells(texts: pa.Array) -> pa.Array:
    return pa.array(map(_as_text_cell, texts.to_pylist()), texts.type)


def _plain_schema(table: pa.Table) -> pa.Schema:
    return pa.schema(
        {
            field.name: pa.large_string() if pa.types.is_dictionary(field.type) else field.type
            for field in table.schema
        }
    )


def _plain_parts(
    table: pa.Table, schema: pa.Schema, rewrite: Callable[[pa.Array], pa.Array]
) -> Iterator[pa.Table]:
    """Spells the names out, a batch at a time."""
    if not table.num_rows:
        return
    texts = {
        field.name: table[field.name].combine_chunks()
        for field in table.schema
        if pa.types.is_dictionary(field.type)
    }
    words = {name: rewrite(each.dictionary.cast(pa.large_string())) for name, each in texts.items()}
    text_bytes = np.zeros(table.num_rows, np.int64)
    for name, column in texts.items():
        text_bytes += pc.binary_length(words[name]).take(column.indices).fill_null(0).to_numpy()
    for rows in batches(text_bytes, _BATCH_ROWS, _BATCH_BYTES):
        yield pa.Table.from_arrays(
            [
                words[name].take(texts[name].indices[rows]) if name in texts else table[name][rows]
                for name in schema.names
            ],
            schema=schema,
        )
