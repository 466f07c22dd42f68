"""The tree of ranges, each with the GPU time of the work that it owns."""

from __future__ import annotations

from gpufl.engine.process_view import ProcessView
from gpufl.sections.ranges import tables
from gpufl.sections.ranges.outside import OutsideTotals
from gpufl.sections.ranges.paths import Amounts
from gpufl.sections.ranges.tree import RangeTree
from gpufl.sections.ranges.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Ranges(Section[Keys]):
    position = 30
    title = "Ranges"
    about = "A range owns the work launched inside it, whenever that work ran."
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._tree, self._outside, self._any_selected = RangeTree(), OutsideTotals(), False

    def add_process(self, context: Context, process: ProcessView) -> None:
        if "ranges" not in context.tables_with_rows:
            return
        amounts = Amounts(process)
        self._outside.add(process, amounts)
        if process.matching_ranges.any():
            self._tree.add(process, amounts)
            self._any_selected = True

    def summarize(self, context: Context, summary: Keys) -> None:
        view = context.view
        if self._any_selected:
            summary["ranges"], summary["ranges_left_out"] = self._tree.entries(view.range_names)
            if view.recorded("host_calls"):
                summary["outside_ranges"] = self._outside.entry(view.range_names)
        elif view.recorded("ranges"):
            summary["ranges"], summary["ranges_left_out"] = [], 0
