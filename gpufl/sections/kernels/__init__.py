"""Each kernel's launches, times, launch shapes and occupancy, from the kernel pass."""

from __future__ import annotations

from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.model.summary import Core
from gpufl.sections.kernels import tables
from gpufl.sections.kernels.entries import KernelEntries
from gpufl.sections.kernels.quantiles import DurationCounts
from gpufl.sections.kernels.shapes import ShapeTotals
from gpufl.sections.section import Context, Section


class Kernels(Section[Core]):
    detailed, light = False, True
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._shapes, self._durations = ShapeTotals(), DurationCounts()
        # For each process: its launches, how many of them have times, their time and own time.
        self._by_process: dict[int, list[int]] = {}

    def add_process(self, context: Context, process: ProcessView) -> None:
        by_template = template_totals(process, "kernels")
        self._shapes.add(process, by_template)
        self._by_process[process.index] = [int(column.sum()) for column in by_template]
        if context.details:
            self._durations.add(process)

    def summarize(self, context: Context, summary: Core) -> None:
        kernels, names = KernelEntries(summary), context.view.whole.names
        self._shapes.add_to(kernels, names)
        self._durations.add_to(kernels, names)
        for index, process in enumerate(summary["processes"]):
            launches, timed, total_ns, own_ns = self._by_process.get(index, (0, 0, 0, 0))
            if launches or context.covers(process, "kernel"):
                process["launches"] = launches
                if timed or not launches:
                    process["total_ns"], process["own_ns"] = total_ns, own_ns
