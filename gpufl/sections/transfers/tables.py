"""The table of copies and fills."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.table import BANDWIDTH, DURATION, NAME, NUMBER, SIZE, Column, Place, Table
from gpufl.model.verdict import some_names
from gpufl.model.wording import per_second
from gpufl.sections.report import Report
from gpufl.sections.transfers.types import Keys, Transfer


def copies_and_fills(summary: Keys) -> dict[str, Transfer]:
    """Return the totals of each kind that occurred, by the name that the report gives it."""
    kinds: dict[str, Transfer | None] = {f"memcpy {e['kind']}": e for e in summary["memcpys"] or ()}
    kinds["memset"] = summary["memsets"]
    return {kind: totals for kind, totals in kinds.items() if totals and totals["count"]}


def tables(report: Report[Keys]) -> Iterator[Table]:
    # There are only a few kinds, and they are not ranked, so --top cuts none.
    kinds = copies_and_fills(report.summary)
    totals = kinds.values()
    rates = (per_second(each["bytes"], each["total_ns"]) for each in totals)
    columns = [
        Column("Kind", NAME, kinds),
        Column("Count", NUMBER, (each["count"] for each in totals)),
        Column("Bytes", SIZE, (each["bytes"] for each in totals)),
        Column("Time", DURATION, (each["total_ns"] for each in totals)),
        Column("Rate", BANDWIDTH, rates, optional=True),
    ]
    notes = []
    if unsized := some_names(kind for kind, each in kinds.items() if each["bytes"] is None):
        notes.append(f"Bytes are unknown, since CUPTI did not give every size: {unsized}.")
    yield Table("Copies and fills", columns, notes=notes, place=Place.DETAILS)
