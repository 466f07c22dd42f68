"""PC samples and SASS counts, joined to instructions and to source lines."""

from __future__ import annotations

from gpufl.model.summary import Core
from gpufl.model.verdict import Verdict
from gpufl.sections.lines import tables
from gpufl.sections.lines.cubins import check_cubins
from gpufl.sections.lines.totals import lines_by_kernel
from gpufl.sections.section import Context, Section


class Lines(Section[Core]):
    needs_pass = None
    position = 70
    tables = staticmethod(tables.tables)

    def summarize(self, context: Context, summary: Core) -> None:
        lines = lines_by_kernel(context.view, context.cautions)
        for kernel in summary["kernels"]:
            kernel["lines"] = lines.get(kernel["name"])


class MissingCubins(Section[Core]):
    """This is apart from Lines so that its warning comes among the first."""

    needs_pass = None

    def check(self, context: Context, summary: Core, verdict: Verdict) -> None:
        if context.details:
            check_cubins(context.view.unfiltered, verdict)
