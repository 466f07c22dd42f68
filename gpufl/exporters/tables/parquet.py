"""Tables as Parquet files, with the export's provenance in their metadata."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from gpufl.exporters.export import Export, Plan
from gpufl.exporters.provenance import Provenance
from gpufl.exporters.tables.files import plain_batches, plain_schema, plan_tables

# These columns only count up, so Parquet's dictionary encoding would not shrink them.
_COUNTING = {"start_ns", "end_ns", "time_ns", "correlation_id"}


def plan(export: Export) -> Plan:
    return plan_tables(export, ".parquet", partial(write_parquet, export.about), _has_our_metadata)


def write_parquet(about: Provenance, table: pa.Table, stream: BinaryIO) -> None:
    schema = plain_schema(table).with_metadata({"gpufl": json.dumps(about.metadata())})
    repeating = [name for name in schema.names if name not in _COUNTING]
    with pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=repeating) as writer:
        for batch in plain_batches(table, schema, lambda texts: texts):
            writer.write_table(batch)


def _has_our_metadata(path: Path) -> bool:
    with contextlib.suppress(OSError, pa.ArrowException), path.open("rb") as file:
        return b"gpufl" in (pq.read_metadata(file).metadata or ())
    return False
