"""The tables that the live view and the snapshots share: a line for each GPU or process."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpufl.device.processes import GpuProcess
from gpufl.device.sampler import Limits, Reading
from gpufl.model.table import ID, SIZE, TEXT, WORDED, Column, Table
from gpufl.reporters.text.layout import lay_out, one_line
from gpufl.tools.monitor.formatting import escape, format_value, gpu_index, gpu_label

# Each of these series has a heading, and a width that keeps its column still as values change.
FIGURES = {
    "utilization": ("Util", 4),
    "sm_active": ("SM", 4),
    "tensor_active": ("Tensor", 4),
    "memory_used": ("Memory", 11),
    "power": ("Power", 9),
    "temperature": ("Temp", 4),
    "sm_clock": ("SM clock", 8),
}
STATE_WIDTH = 11


def _figure(name: str, reading: Reading, limits: Limits) -> str:
    if (number := reading.values.get(name)) is None:
        return "-"
    text = format_value(name, number)
    if name == "memory_used" and limits.memory_total_mib:
        total = f"{limits.memory_total_mib / 1024:.0f}"
        text = f"{number / 1024:{len(total) + 2}.1f}/{total} GiB"
    elif name == "power" and (limit := reading.values.get("power_limit")):
        text = f"{number:.0f}/{limit:.0f} W"
    return text.rjust(FIGURES[name][1])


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
        for name, (heading, _) in FIGURES.items()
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
