"""Where each device's time went, its longest gaps, and the findings about idle time."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from gpufl.engine.host_activity import HostActivity
from gpufl.engine.work import DeviceWork
from gpufl.model.finding import Finding
from gpufl.model.summary import DeviceTime
from gpufl.sections import ranks
from gpufl.sections.ranks.straggler import straggler_finding
from gpufl.sections.section import Context, DeviceReader, Section
from gpufl.sections.time import tables
from gpufl.sections.time.breakdown import Breakdown
from gpufl.sections.time.gap_causes import GapCauses
from gpufl.sections.time.idle import IdleTime


class Time(Section[ranks.Keys]):
    position = 60
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._devices: list[DeviceTime] = []
        self._idle = IdleTime()

    def device_readers(
        self, context: Context, device: DeviceWork, host: HostActivity
    ) -> Iterable[DeviceReader]:
        rank = context.rank(device.process)
        has_calls = device.process.recorded_calls and "host_calls" in context.tables_with_rows
        return [
            Breakdown(device, host, rank, context.selected_processes, self._devices.append),
            GapCauses(device, has_calls, partial(self._idle.add, host, rank)),
        ]

    def summarize(self, context: Context, summary: ranks.Keys) -> None:
        summary["time"] = self._devices

    def findings(self, context: Context, summary: ranks.Keys) -> Iterable[Finding]:
        collectives, stragglers = summary["collectives"], []
        if collectives and straggler_finding(collectives, context.working_ns):
            stragglers.append(collectives["straggler"])
        return self._idle.findings(context.working_ns, stragglers)
