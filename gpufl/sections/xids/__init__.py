"""Xids, the driver's reports of faults, on the GPUs that each process used."""

from __future__ import annotations

from gpufl.model.verdict import Verdict
from gpufl.sections.section import Context, Section
from gpufl.sections.xids import tables
from gpufl.sections.xids.events import describe_xids, warn_of_xids
from gpufl.sections.xids.types import Keys as Keys


class Xids(Section[Keys]):
    needs_pass = None
    notices = staticmethod(tables.notices)

    def summarize(self, context: Context, summary: Keys) -> None:
        summary["xids"] = describe_xids(context.view, summary["processes"])

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        warn_of_xids(context.view.whole, verdict)
