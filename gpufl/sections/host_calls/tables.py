"""The table of the host's time in CUDA's calls."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.table import DURATION, NAME, NUMBER, TEXT, Column, Place, Table
from gpufl.sections.host_calls.types import Keys
from gpufl.sections.report import Report


def tables(report: Report[Keys]) -> Iterator[Table]:
    calls, left_out = report.first(report.summary["host_calls"])
    columns = [
        Column("Call", NAME, (call["name"] for call in calls)),
        Column("Count", NUMBER, (call["count"] for call in calls)),
        Column("Time", DURATION, (call["total_ns"] for call in calls)),
        Column("Mean", DURATION, (call["total_ns"] / call["count"] for call in calls)),
        Column("Kind", TEXT, (call["kind"] for call in calls), optional=True),
    ]
    yield Table("Host time in launches, copies and waits", columns, left_out, place=Place.DETAILS)
