"""A tick as plain text, for --once, a pipe or a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpufl.device.identity import Gpu
from gpufl.device.processes import ProcessWatch
from gpufl.device.sampler import Reading, limits
from gpufl.model.table import TEXT, WORDED, Column, Table
from gpufl.reporters.text.layout import lay_out
from gpufl.tools.monitor import words
from gpufl.tools.monitor.output import is_ascii_only, write
from gpufl.tools.monitor.tables import FIGURES, gpu_table, process_table
from gpufl.tools.monitor.tick import Tick, iso_time

_WIDTH = 160  # enough that no column is dropped
_COLUMNS_A_TABLE = 6  # which fit a terminal of 80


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
            [words.xid_line(xid, self._gpus) for xid in tick.xids],
        ]
        write(self._gap + "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n")
        self._gap = "\n"


def _state(reading: Reading) -> str:
    reasons = words.reasons(reading.values.get("throttle_reasons"))
    return ", ".join(filter(None, (reading.error, *reasons)))


def _other_series(readings: Sequence[Reading]) -> Iterator[list[str]]:
    chosen = readings[0].values
    shown = {*FIGURES, "throttle_reasons", *(["power_limit"] if "power" in chosen else [])}
    names = [
        name
        for name in chosen
        if name not in shown and any(each.values[name] is not None for each in readings)
    ]
    links = [name for name in names if name.endswith(("_tx", "_rx"))]
    rest = [name for name in names if name not in links]
    first = len(rest) if len(rest) <= _COLUMNS_A_TABLE else len(rest) // 2
    for group in (rest[:first], rest[first:], links):
        columns = [Column("GPU", TEXT, (words.label(each.gpu) for each in readings))]
        for name in group:
            values = (words.value(name, each.values[name]) for each in readings)
            columns.append(Column(words.title(name), WORDED, values))
        yield lay_out(Table("", columns), _WIDTH)[0] if group else []
