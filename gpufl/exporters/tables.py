"""Builds the selected rows of each exported table in Arrow. The Python API shares two of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gpufl.device.xid_codes import explain
from gpufl.engine.collectives.communicators import Communicators
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.timeline.telemetry import xids_in
from gpufl.exporters.collectives import collectives_table
from gpufl.exporters.counter_tables import counters_table, unmeasured_table
from gpufl.exporters.export import ExportedProcess
from gpufl.exporters.stack_columns import frames_table
from gpufl.exporters.timed_tables import TimedTables, timed_schema
from gpufl.format.arrow_tables import TEXT, ArrowTables
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, sum_by
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.rows import Rows
from gpufl.model.selection import Selection
from gpufl.sections.sass import INSTRUCTION_KEYS, metric_totals

# These tables are built a block of rows at a time. The others are sums or small.
STREAMED = OWN_FIELDS.keys() - {"collectives"}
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
# A row's process determines its pid.
_KEYS = [key for key in INSTRUCTION_KEYS if key != "pid"]


class SelectedTables:
    def __init__(self, view: SelectedCapture, processes: Sequence[ExportedProcess]) -> None:
        self._view, self._processes = view, processes
        self.timed = TimedTables(view)

    def parts(self, names: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        """Yield the rows of these tables in small parts, with one process open at a time.

        Each table has at least one part, which may be empty.
        """
        view, timed = self._view, [name for name in names if name in STREAMED]
        nothing = SelectedTables(SelectedCapture(view.whole, Selection(ranks=())), [])
        for name in names:
            yield name, (nothing if name in (*timed, "frames", "collectives") else self).build(name)
        communicators = Communicators(view.whole)
        for process in view.each_process():
            for name in filter(process.file.has_rows, timed):
                for batch in self.timed.batches(name, timed_schema(name).names, process.index):
                    yield name, pa.table(batch)
            if "frames" in names and process.file.has_rows("frames"):
                yield "frames", frames_table([process])
            if "collectives" in names:
                yield "collectives", collectives_table([process], communicators)

    def build(self, name: str) -> pa.Table:
        match name:
            case "pc_samples":
                return pc_samples_table(self._view)
            case "sass":
                return sass_table(self._view)
            case "counters":
                return counters_table(self._view)
            case "unmeasured":
                return unmeasured_table(self._view)
            case "collectives":
                return collectives_table(self._view.each_process(), Communicators(self._view.whole))
            case "xids":
                return self._xids()
            case "processes":
                return self._process_table()
            case "frames":
                return frames_table(self._view.each_process())
            case "telemetry":
                return self._telemetry()
            case _:
                return self.timed.table(name)

    def _telemetry(self) -> pa.Table:
        view = self._view
        left_out = set(np.flatnonzero(~view.processes).tolist())
        table = ArrowTables(view.whole).table("telemetry", left_out)
        if not view.selection.by_time:
            return table
        times, (start_ns, end_ns) = table["time_ns"].to_numpy(), view.period
        return table.filter((times >= start_ns) & (times <= end_ns))

    def _process_table(self) -> pa.Table:
        rows = [
            {
                **each,
                "passes": "+".join(each["passes"]),
                "dropped": each["dropped"] and min(each["dropped"], 2**63 - 1),
            }
            for each in self._processes
        ]
        return pa.Table.from_pylist(rows, _PROCESSES)

    def _xids(self) -> pa.Table:
        rows = [
            {
                "time_ns": time_ns,
                "code": code,
                **explain(code)._asdict(),
                "device": track.device,
                "gpu": track.gpu.gpu,
                "uuid": track.gpu.uuid,
                "pid": self._processes[track.process]["pid"],
                "process": track.process,
            }
            for track in self._view.tracks
            for time_ns, code in xids_in(track, self._view)
        ]
        return pa.Table.from_pylist(rows, _XIDS)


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
    keys["code_id"] = pa.array(totals["code_id"].astype(np.int64), mask=totals["code_id"] == 0)
    keys["pid"] = np.array([file.metadata.pid for file in stored.files], np.int32)[process]
    keys["process"] = process.astype(np.int32)
    return pa.table(dict.fromkeys(INSTRUCTION_KEYS) | dict(totals) | keys)
