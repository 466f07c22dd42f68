"""The GPU time of each CUDA graph, by replay, by node and by kernel."""

from __future__ import annotations

from gpufl.engine.process_view import ProcessView
from gpufl.engine.work import WorkNames
from gpufl.sections.graphs import tables
from gpufl.sections.graphs.totals import GraphTotals
from gpufl.sections.graphs.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Graphs(Section[Keys]):
    position = 50
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._totals = GraphTotals()

    def add_process(self, context: Context, process: ProcessView) -> None:
        self._totals.add(process)

    def summarize(self, context: Context, summary: Keys) -> None:
        graphs = summary["graphs"] = self._totals.entries(WorkNames(context.view.whole))
        summary["graphs_left_out"] = self._totals.count - len(graphs)
