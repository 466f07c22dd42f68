"""Write each tick as plain text, for --once, a pipe or a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import ProcessWatch
from gpufl.device.sampler import Reading, Tick, limits
from gpufl.model.table import TEXT, WORDED, Column, Table
from gpufl.reporters.text.layout import lay_out
from gpufl.tools.monitor.formatting import (
    describe_xid,
    format_value,
    gpu_label,
    is_ascii_only,
    iso_time,
    series_title,
    throttle_reasons,
)
from gpufl.tools.monitor.tables import FIGURES, gpu_table, process_table
from gpufl.tools.output import write_unbuffered

_WIDTH = 160  # At this width, no column is dropped.
_MOST_COLUMNS = 6  # So many series fit a terminal of 80 columns.


class SnapshotWriter:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus, self._limits = gpus, list(map(limits, gpus))
        self._processes = ProcessWatch(gpus)
        self._gap = ""

    def __call__(self, tick: Tick) -> None:
        ascii_only, readings = is_ascii_only(), tick.readings
        states = list(map(_state, readings))
        table = gpu_table(readings, self._limits, states, _WIDTH, ascii_only)
        processes = self._processes.latest(timeout_s=2)
        parts = [
            [iso_time(readings[0].time_ns), *table],
            *_other_series(readings),
            process_table(processes, _WIDTH, ascii_only) if processes else [],
            [describe_xid(xid, self._gpus) for xid in tick.xids],
        ]
        write_unbuffered(
            self._gap + "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"
        )
        self._gap = "\n"


def _state(reading: Reading) -> str:
    reasons = throttle_reasons(reading.values.get("throttle_reasons"))
    return ", ".join(filter(None, (reading.error, *reasons)))


def _other_series(readings: Sequence[Reading]) -> Iterator[list[str]]:
    """Yield tables of the chosen series that the GPU table has no column for."""
    chosen = readings[0].values
    shown = {*FIGURES, "throttle_reasons", *(["power_limit"] if "power" in chosen else [])}
    names = [
        name
        for name in chosen
        if name not in shown and any(each.values[name] is not None for each in readings)
    ]
    links = [name for name in names if name.endswith(("_tx", "_rx"))]
    rest = [name for name in names if name not in links]
    first = len(rest) if len(rest) <= _MOST_COLUMNS else len(rest) // 2
    for group in (rest[:first], rest[first:], links):
        columns = [Column("GPU", TEXT, (gpu_label(each.gpu) for each in readings))]
        for name in group:
            values = (format_value(name, each.values[name]) for each in readings)
            columns.append(Column(series_title(name), WORDED, values))
        yield lay_out(Table("", columns), _WIDTH)[0] if group else []
