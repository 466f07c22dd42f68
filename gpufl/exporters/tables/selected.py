"""Builds the selected rows of each exported table in Arrow."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa

from gpufl.device.xid_codes import explain
from gpufl.engine.timeline.telemetry import xids_in
from gpufl.exporters.export import Export
from gpufl.exporters.tables.instructions import pc_samples_table, sass_table
from gpufl.format.arrow_tables import TEXT, ArrowTables
from gpufl.model.arrays import Array
from gpufl.model.columns import OWN_FIELDS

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


class SelectedTables:
    """A row that reaches into the selected period keeps its measured times."""

    def __init__(self, export: Export) -> None:
        self._view, self._processes = export.view, export.about.processes

    def build(self, name: str) -> pa.Table:
        match name:
            case "pc_samples":
                return pc_samples_table(self._view)
            case "sass":
                return sass_table(self._view)
            case "xids":
                return self._xids()
            case "processes":
                return self._process_table()
            case _:
                return self._filtered(name, ArrowTables(self._view.whole).table(name))

    def _filtered(self, name: str, table: pa.Table) -> pa.Table:
        view = self._view
        if not view.selection:
            return table
        mask = view.processes[table["process"].to_numpy()]
        if name == "telemetry":
            times, (start_ns, end_ns) = table["time_ns"].to_numpy(), view.period
            mask &= (times >= start_ns) & (times <= end_ns) if view.selection.by_time else True
        else:
            mask[np.flatnonzero(mask)] = np.concatenate(self._masks[name])
        return table if mask.all() else table.filter(mask)

    @cached_property
    def _masks(self) -> dict[str, list[Array]]:
        """Each selected process's mask of each table. One pass finds all, as they share joins."""
        masks: dict[str, list[Array]] = {name: [np.empty(0, np.bool_)] for name in OWN_FIELDS}
        for process in self._view.each_process():
            for name, found in masks.items():
                found.append(process.selected_mask(name))
        return masks

    def _process_table(self) -> pa.Table:
        rows = [
            {**each, "passes": "+".join(each["passes"]), "dropped": min(each["dropped"], 2**63 - 1)}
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
