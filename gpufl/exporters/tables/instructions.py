"""Builds the `pc_samples` and `sass` tables, which have a row for each instruction."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from gpufl.engine.selection import SelectedCapture
from gpufl.format.arrow_tables import ArrowTables
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, sum_by
from gpufl.model.rows import Rows
from gpufl.sections.sass import INSTRUCTION_KEYS, metric_totals

# A row's process determines its pid.
_KEYS = [key for key in INSTRUCTION_KEYS if key != "pid"]


def pc_samples_table(view: SelectedCapture) -> pa.Table:
    """Return a row for each instruction and stall reason."""
    totals = sum_by(view.counts("pc_samples"), [*_KEYS, "stall"], ["samples", "not_issued_samples"])
    stalls = pa.array(totals["stall"], pa.int32())
    totals["stall"] = pa.DictionaryArray.from_arrays(stalls, ArrowTables(view.whole).texts)
    return _in_arrow(view.whole, "pc_samples", totals)


def sass_table(view: SelectedCapture) -> pa.Table:
    """Return a row for each executed instruction, with a column for each metric."""
    totals = metric_totals(view.whole, view.counts("sass_counts"), _KEYS)
    order = np.lexsort([totals[key] for key in ("pc_offset", "cubin_crc", "process")])
    return _in_arrow(view.whole, "sass_counts", {name: totals[name][order] for name in totals})


def _in_arrow(stored: StoredCapture, table: str, totals: Mapping[str, Array]) -> pa.Table:
    """Give the key columns the texts, types and nulls that they have in the stored table."""
    process, keys = totals["process"], {}
    arrow = ArrowTables(stored)
    for name, texts in (("name", arrow.names), ("symbol", arrow.texts)):
        keys[name] = pa.DictionaryArray.from_arrays(pa.array(totals[name], pa.int32()), texts)
    files = [file.tables.get(table) or Rows.empty(table) for file in stored.files]
    for name in ("device", "context"):
        zero_is_null = np.array([not f.has(name) or name in f.zero_is_null for f in files], bool)
        nulls = zero_is_null[process] & (totals[name] == 0)
        keys[name] = pa.array(totals[name].astype(np.int32), mask=nulls)
    keys["pid"] = np.array([file.metadata.pid for file in stored.files], np.int32)[process]
    keys["process"] = process.astype(np.int32)
    return pa.table(dict.fromkeys(INSTRUCTION_KEYS) | dict(totals) | keys)
