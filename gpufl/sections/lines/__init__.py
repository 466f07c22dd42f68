"""PC samples and SASS counts, joined to instructions and to source lines."""

from __future__ import annotations

from gpufl.model.summary import Core
from gpufl.model.verdict import Verdict
from gpufl.sections.lines.lines import lines_by_kernel
from gpufl.sections.lines.listing import listings as listings
from gpufl.sections.lines.missing_cubins import check_cubins
from gpufl.sections.section import Context, Section


class Lines(Section[Core]):
    needs_pass = None

    def summarize(self, context: Context, summary: Core) -> None:
        lines = lines_by_kernel(context.view, Verdict(cautions=context.cautions))
        for kernel in summary["kernels"]:
            kernel["lines"] = lines.get(kernel["name"])


class MissingCubins(Section[Core]):
    """This is apart from Lines so that its warning comes among the first."""

    needs_pass = None

    def check(self, context: Context, summary: Core, verdict: Verdict) -> None:
        if context.details:
            check_cubins(context.view.whole, verdict)
