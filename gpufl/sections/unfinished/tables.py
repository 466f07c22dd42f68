"""The table of the kernels that were launched and did not finish."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.table import ID, NUMBER, TEXT, Column, Place, Table
from gpufl.sections.report import Report
from gpufl.sections.unfinished.types import Keys, UnfinishedKernel


def tables(report: Report[Keys]) -> Iterator[Table]:
    shown, left_out = report.first(report.summary["unfinished"])
    columns = [
        report.name_column("Kernel", [each["name"] for each in shown], elastic=True),
        Column("Rank", ID, (each["rank"] for each in shown)),
        Column("Process", ID, (each["pid"] for each in shown), short="PID"),
        Column("Device", ID, (each["device"] for each in shown), short="GPU"),
        Column("Stream", ID, (each["stream"] for each in shown)),
        Column("Queued behind", NUMBER, (each["queued_behind"] for each in shown), short="Queued"),
        Column("Note", TEXT, map(_doubt, shown)),
    ]
    yield Table("Launched and not finished", columns, left_out, place=Place.ALERT, brief=True)


def _doubt(kernel: UnfinishedKernel) -> str | None:
    """Return why this may not be the kernel that hangs."""
    if kernel["queued_behind"] is None:
        return "a suspect for the fault"
    if kernel["may_have_finished"]:
        return "may have finished"
    return None if kernel["graph_id"] is None else "or later in its graph"
