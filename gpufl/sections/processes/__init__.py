"""How each process and each run went, and which ranks of the job the capture lacks."""

from __future__ import annotations

from gpufl.model.summary import Core
from gpufl.model.verdict import Verdict
from gpufl.sections.processes import tables
from gpufl.sections.processes.missing_ranks import check_ranks, describe_job
from gpufl.sections.processes.runs import check_runs, duty_cycle
from gpufl.sections.section import Context, Section


class Processes(Section[Core]):
    """The entries of `processes` itself are made before any section runs, since all need them."""

    needs_pass, detailed = None, False
    position = 200
    tables = staticmethod(tables.tables)

    def summarize(self, context: Context, summary: Core) -> None:
        summary["sampled"] = duty_cycle(context.view.whole)
        summary["job"] = describe_job(context.view.whole)

    def check(self, context: Context, summary: Core, verdict: Verdict) -> None:
        check_runs(context.view.whole, verdict)
        check_ranks(context.view, verdict)
