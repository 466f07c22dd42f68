"""Which ceiling limits each range that declares its work, and how near the range comes to it."""

from __future__ import annotations

from gpufl.device.arch_file import Arch
from gpufl.engine.process_view import ProcessView
from gpufl.sections.ranges.tree import MOST_PATHS
from gpufl.sections.roofline import tables
from gpufl.sections.roofline.entries import arch_cautions, describe_range
from gpufl.sections.roofline.totals import RooflineTotals
from gpufl.sections.roofline.types import Keys as Keys
from gpufl.sections.section import Context, Section


class Rooflines(Section[Keys]):
    needs_pass = None
    position = 40
    about = (
        "The least time that each range's declared work could take, beside the time that it took."
    )
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._totals = RooflineTotals()

    def add_process(self, context: Context, process: ProcessView) -> None:
        self._totals.add(process, context.tracks.get(process.index, {}), context.arch or Arch())

    def summarize(self, context: Context, summary: Keys) -> None:
        totals, given, arch = self._totals, context.arch, context.arch or Arch()
        if not totals.any_declared and not given:
            return
        ranked = sorted(totals.sums.items(), key=lambda each: (-each[1].own_ns, each[0].path))
        ranges = [describe_range(key, sums, arch) for key, sums in ranked[:MOST_PATHS]]
        summary["roofline"] = {
            "arch": {"file": given.label, "name": given.name} if given else None,
            "rule": "three-way" if arch.mem_latency_us else "two-way",
            "ranges": ranges,
            "left_out": totals.left_out + sum(sums.count for _, sums in ranked[MOST_PATHS:]),
        }
        if given and ranges:
            context.cautions += arch_cautions(ranges, given)
        elif given:
            context.cautions.append(f"There is no roofline: {self._why_none(context)}")

    def _why_none(self, context: Context) -> str:
        if not self._totals.any_declared:
            return "no range declares its work. Give gpufl.range() flops=, bytes= and dtype=."
        if context.view.selection.by_time:
            return "--from and --to cut ranges, whose work is declared as a whole. Use --range."
        return "no range with declared work is selected, or the launch calls were not recorded."
