"""The tables that the live view and the snapshots share: a line for each GPU or process."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gpufl.device.processes import GpuProcess
from gpufl.device.sampler import Limits, Reading
from gpufl.model.wording import size
from gpufl.reporters.text.table import Column, Table, lay_out, one_line
from gpufl.tools.monitor import words

# Each series' heading, and the width that keeps its column still while the values change.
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
    text = words.value(name, number)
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
    """The headings, then a line for each GPU. What does not fit goes, from the right."""
    first, *others = (Column(heading, optional=True) for heading, _ in FIGURES.values())
    columns = [
        Column("GPU", text=True),
        Column(first.heading),
        Column("History", text=True, optional=True),
        *others,
        Column("State", text=True),
        Column("Name", text=True, optional=True),
    ]
    rows = []
    for at, reading in enumerate(readings):
        utilization, *figures = (_figure(name, reading, limits[at]) for name in FIGURES)
        history = histories[at] if histories else ""
        name = words.foreign((reading.gpu.name or "").removeprefix("NVIDIA "), ascii_only)
        rows.append([words.label(reading.gpu), utilization, history, *figures, states[at], name])
    lines, dropped = lay_out(Table("", columns, rows), width)
    if histories and "Temp" in dropped:  # the figures are worth more
        return gpu_table(readings, limits, states, width, ascii_only)
    return lines


def process_table(processes: Sequence[GpuProcess], width: int, ascii_only: bool) -> list[str]:
    rows = tuple(
        (words.index(each.gpu), each.pid, each.user, each.memory_bytes, each.command)
        for each in processes
    )
    return _process_lines(rows, width, ascii_only)


@functools.lru_cache(maxsize=1)  # they seldom change from one tick to the next
def _process_lines(
    rows: tuple[tuple[str, int, str | None, int | None, str | None], ...],
    width: int,
    ascii_only: bool,
) -> list[str]:
    columns = [
        Column("GPU", text=True),
        Column("PID"),
        Column("User", text=True),
        Column("Memory"),
    ]
    cells = [
        (gpu, str(pid), one_line(words.foreign(user or "-", ascii_only), 12), size(memory))
        for gpu, pid, user, memory, _ in rows
    ]
    lines = lay_out(Table("", columns, cells), width)[0]
    commands = ["Command", *(row[-1] or "(not visible from here)" for row in rows)]
    return [
        one_line(f"{line}  {words.foreign(command[:width], ascii_only)}", width)
        for line, command in zip(lines, commands, strict=True)
    ]
