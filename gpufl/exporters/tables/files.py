"""What Parquet and CSV share: which tables get a file, and writing their text in batches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.exporters.byte_columns import batches
from gpufl.exporters.export import Export, Plan, Writer, plain_files
from gpufl.exporters.formats import ALL_TABLES, TABLES
from gpufl.exporters.tables.selected import SelectedTables
from gpufl.model.passes import PASSES

_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 32 << 20


def plan_tables(
    export: Export,
    suffix: str,
    write_table: Callable[[pa.Table, BinaryIO], None],
    is_ours: Callable[[Path], bool],
) -> Plan:
    """Plan a file for each table. `is_ours` tells whether gpufl wrote an existing file."""
    names = [export.table] if export.table else [*TABLES, *_telemetry_tables(export)]
    if unmeasured := [name for name in names if not _was_measured(name, export)]:
        export.about.notes.append(f"Not recorded, and so empty: {', '.join(unmeasured)}.")
    tables = SelectedTables(export)

    def write(name: str, stream: BinaryIO) -> None:
        write_table(tables.build(name), stream)

    def outdated(folder: Path, written: Collection[str]) -> list[Path]:
        possible = (table + suffix + packed for table in ALL_TABLES for packed in ("", ".gz"))
        others = plain_files(folder / name for name in possible if name not in written)
        return list(filter(is_ours, others))

    files: dict[str, Writer] = {name + suffix: partial(write, name) for name in names}
    return Plan(files) if export.table else Plan(files, outdated)


def _telemetry_tables(export: Export) -> list[str]:
    """Return those that are worth a file. Every launch listens for Xids, and few ever hear one."""
    tracks = export.view.whole.tracks
    if any(len(track.time_ns) for track in tracks):
        return ["telemetry", "xids"]
    return ["xids"] if any(track.xids for track in tracks) else []


def _was_measured(table: str, export: Export) -> bool:
    if table in ("host_calls", "ranges"):
        return export.was_recorded(table)
    if table == "telemetry":
        return table in _telemetry_tables(export)
    if table == "xids":
        return any(track.gpu.hears_xids for track in export.view.whole.tracks)
    stored = "sass_counts" if table == "sass" else table
    passes = export.about.measured_passes
    return table == "processes" or any(stored in PASSES[name].tables for name in passes)


def plain_schema(table: pa.Table) -> pa.Schema:
    """Return the table's schema with plain text in place of dictionary-encoded text."""
    return pa.schema(
        {
            field.name: pa.large_string() if pa.types.is_dictionary(field.type) else field.type
            for field in table.schema
        }
    )


def plain_batches(
    table: pa.Table, schema: pa.Schema, rewrite: Callable[[pa.Array], pa.Array]
) -> Iterator[pa.Table]:
    """Yield the rows with their texts spelled out. `rewrite` is applied to each dictionary."""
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
