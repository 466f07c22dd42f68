"""The tables of a job that has several devices or ranks."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.wording import duration, number, printable, share
from gpufl.reporters.picks import ACTIVITIES, ranks_by_urgency
from gpufl.reporters.table_notes import rank_notes
from gpufl.reporters.text.table import Column, Report, Table


def devices(report: Report) -> Iterator[Table]:
    entries = report.summary["time"] or []
    shown, more = report.first(sorted(entries, key=lambda each: each["rank"] or 0))
    rows = [
        (
            report.device(each),
            duration(each["span_ns"]),
            *(share(each[f"{part}_ns"], each["span_ns"]) for part in (*ACTIVITIES, "launch_wait")),
        )
        for each in shown
    ]
    columns = (
        Column("Device", text=True),
        *(Column(heading.title()) for heading in ("span", *ACTIVITIES)),
        Column("Awaiting launches", optional=True),
    )
    yield Table("Time on each GPU", columns, rows if len(entries) > 1 else [], more)


def ranks(report: Report) -> Iterator[Table]:
    urgent = ranks_by_urgency(report.summary)
    shown, more = report.first(urgent)
    rows = [
        (
            str(rank["rank"]),
            printable(", ".join(rank["hosts"])),
            number(rank["launches"]),
            duration(rank["own_ns"]),
            duration(rank.get("waited_ns")),
            number(rank["dropped"]) + "+" * rank["stopped_early"],
            rank["end"],
            number(rank.get("last_to_arrive")),
            number(rank["samples"]),
        )
        for rank in sorted(shown, key=lambda each: each["rank"])
    ]
    columns = (
        Column("Rank"),
        Column("Host", text=True, elastic=True),
        *map(Column, ("Launches", "Kernel time", "Waited", "Dropped")),
        Column("End", text=True),
        *(Column(heading, optional=True) for heading in ("Came last", "Samples")),
    )
    notes = rank_notes(report.summary)
    yield Table("Ranks", columns, rows if len(urgent) > 1 else [], more, notes=notes)
