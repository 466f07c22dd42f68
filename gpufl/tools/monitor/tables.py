"""The tables of GPUs and processes, which the live view draws and a snapshot prints."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import GpuProcess, ProcessWatch
from gpufl.device.sampler import Limits, Reading, Tick, limits
from gpufl.model.table import ID, SIZE, TEXT, WORDED, Column, Table
from gpufl.reporters.text.layout import lay_out, one_line
from gpufl.tools.monitor.formatting import (
    describe_xid,
    escape,
    format_value,
    gpu_index,
    gpu_label,
    is_ascii_only,
    iso_time,
    series_title,
    throttle_reasons,
)
from gpufl.tools.output import write_unbuffered

# Each of these series has a heading, and a width that keeps its column still as values change.
_FIGURES = {
    "utilization": ("Util", 4),
    "sm_active": ("SM", 4),
    "tensor_active": ("Tensor", 4),
    "memory_used": ("Memory", 11),
    "power": ("Power", 9),
    "temperature": ("Temp", 4),
    "sm_clock": ("SM clock", 8),
}
STATE_WIDTH = 11

_SNAPSHOT_WIDTH = 160  # At this width, no column is dropped.
_MOST_SERIES_COLUMNS = 6  # So many series fit a terminal of 80 columns.


def _figure(name: str, reading: Reading, limits: Limits) -> str:
    if (number := reading.values.get(name)) is None:
        return "-"
    text = format_value(name, number)
    if name == "memory_used" and limits.memory_total_mib:
        total = f"{limits.memory_total_mib / 1024:.0f}"
        text = f"{number / 1024:{len(total) + 2}.1f}/{total} GiB"
    elif name == "power" and (limit := reading.values.get("power_limit")):
        text = f"{number:.0f}/{limit:.0f} W"
    return text.rjust(_FIGURES[name][1])


def gpu_table(
    readings: Sequence[Reading],
    limits: Sequence[Limits],
    states: Sequence[str],
    width: int,
    ascii_only: bool,
    histories: Sequence[str] = (),
) -> list[str]:
    """Return the headings and a line for each GPU. Columns that do not fit drop from the right."""
    utilization, *others = (
        Column(
            heading,
            WORDED,
            (_figure(name, reading, limits[at]) for at, reading in enumerate(readings)),
            optional=name != "utilization",
        )
        for name, (heading, _) in _FIGURES.items()
    )
    names = ((each.gpu.name or "").removeprefix("NVIDIA ") for each in readings)
    columns = [
        Column("GPU", TEXT, (gpu_label(each.gpu) for each in readings)),
        utilization,
        Column("History", TEXT, histories, optional=True),
        *others,
        Column("State", TEXT, states),
        Column("Name", TEXT, (escape(name, ascii_only) for name in names), optional=True),
    ]
    lines, dropped = lay_out(Table("", columns), width)
    if histories and "Temp" in dropped:  # The figures matter more than the history does.
        return gpu_table(readings, limits, states, width, ascii_only)
    return lines


def process_table(processes: Sequence[GpuProcess], width: int, ascii_only: bool) -> list[str]:
    rows = tuple(
        (gpu_index(each.gpu), each.pid, each.user, each.memory_bytes, each.command)
        for each in processes
    )
    return _process_lines(rows, width, ascii_only)


@functools.lru_cache(maxsize=1)  # The processes seldom change from one tick to the next.
def _process_lines(
    rows: tuple[tuple[str, int, str | None, int | None, str | None], ...],
    width: int,
    ascii_only: bool,
) -> list[str]:
    users = (one_line(escape(row[2] or "-", ascii_only), 12) for row in rows)
    columns = [
        Column("GPU", TEXT, (row[0] for row in rows)),
        Column("PID", ID, (row[1] for row in rows)),
        Column("User", TEXT, users),
        Column("Memory", SIZE, (row[3] for row in rows)),
    ]
    lines = lay_out(Table("", columns), width)[0]
    commands = ["Command", *(row[-1] or "(not visible from here)" for row in rows)]
    return [
        one_line(f"{line}  {escape(command[:width], ascii_only)}", width)
        for line, command in zip(lines, commands, strict=True)
    ]


class SnapshotWriter:
    """Writes each tick as plain text, for --once, a pipe or a file."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus, self._limits = gpus, list(map(limits, gpus))
        self._processes = ProcessWatch(gpus)
        self._gap = ""

    def __call__(self, tick: Tick) -> None:
        ascii_only, readings = is_ascii_only(), tick.readings
        states = list(map(_state, readings))
        table = gpu_table(readings, self._limits, states, _SNAPSHOT_WIDTH, ascii_only)
        processes = self._processes.latest(timeout_s=2)
        parts = [
            [iso_time(readings[0].time_ns), *table],
            *_other_series(readings),
            process_table(processes, _SNAPSHOT_WIDTH, ascii_only) if processes else [],
            [describe_xid(xid, self._gpus) for xid in tick.xids],
        ]
        text = "\n\n".join("\n".join(lines) for lines in parts if lines)
        write_unbuffered(f"{self._gap}{text}\n")
        self._gap = "\n"


def _state(reading: Reading) -> str:
    reasons = throttle_reasons(reading.values.get("throttle_reasons"))
    return ", ".join(filter(None, (reading.error, *reasons)))


def _other_series(readings: Sequence[Reading]) -> Iterator[list[str]]:
    """Yield tables of the chosen series that the GPU table has no column for."""
    chosen = readings[0].values
    shown = {*_FIGURES, "throttle_reasons", *(["power_limit"] if "power" in chosen else [])}
    names = [
        name
        for name in chosen
        if name not in shown and any(each.values[name] is not None for each in readings)
    ]
    links = [name for name in names if name.endswith(("_tx", "_rx"))]
    rest = [name for name in names if name not in links]
    first = len(rest) if len(rest) <= _MOST_SERIES_COLUMNS else len(rest) // 2
    for group in (rest[:first], rest[first:], links):
        columns = [Column("GPU", TEXT, (gpu_label(each.gpu) for each in readings))]
        for name in group:
            values = (format_value(name, each.values[name]) for each in readings)
            columns.append(Column(series_title(name), WORDED, values))
        yield lay_out(Table("", columns), _SNAPSHOT_WIDTH)[0] if group else []
