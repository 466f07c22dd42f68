"""The table of each kernel's PC samples and leading stalls."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.table import LIST, NUMBER, Column, Table
from gpufl.sections.kernels.stalls import leading_stalls
from gpufl.sections.report import Report
from gpufl.sections.samples.types import Keys


def tables(report: Report[Keys]) -> Iterator[Table]:
    if not (sampling := report.summary["sampling"]):
        return
    sampled = (kernel for kernel in report.summary["kernels"] if kernel["samples"])
    shown, left_out = report.first(sorted(sampled, key=lambda kernel: -(kernel["samples"] or 0)))
    title = (
        f"PC samples: {sampling['total']:,} ({sampling['dropped'] + sampling['lost']:,} lost, "
        f"{sampling['non_user']:,} outside user code)"
    )
    columns = [
        report.name_column("Kernel", [kernel["name"] for kernel in shown]),
        Column("Samples", NUMBER, (kernel["samples"] for kernel in shown)),
        Column("Warp states", LIST, map(leading_stalls, shown)),
    ]
    yield Table(title, columns, left_out)
