"""The count, bytes and time of the copies of each kind, and of the fills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.model.arrays import group, sums
from gpufl.model.blocks import blocks
from gpufl.model.summary import Core
from gpufl.model.table import BANDWIDTH, DURATION, NAME, NUMBER, SIZE, Column, Place, Table
from gpufl.model.verdict import some_names
from gpufl.model.wording import per_second
from gpufl.model.workers import Mergeable
from gpufl.sections.section import Context, Report, Section


class Transfer(TypedDict):
    count: int
    bytes: int | None
    total_ns: int | None


class Copy(Transfer):
    kind: str | None


class Keys(Core):
    memcpys: list[Copy] | None
    memsets: Transfer | None


class _ByKind(Mergeable):
    """The totals of each kind, in the order of first appearance. A fill's kind is None."""

    def __init__(self) -> None:
        self.kinds: dict[str | None, Counter[str]] = {}

    def add(self, process: ProcessView, table: str) -> None:
        rows, texts = process.rows[table], process.whole.texts
        by_template, kinds = template_totals(process, table), process.codes(table, "kind")
        present, kind_of_template = np.unique(kinds, return_inverse=True)
        counts, sizes = by_template.counts, rows.shared("bytes")
        columns = {
            # One row may stand for a batch of copies. A size of 0 is unknown.
            "count": counts * (rows.shared("copies") if rows.has("copies") else 1),
            "bytes": counts * sizes,
            "unsized": counts * (sizes == 0),
            "timed": by_template.timed,
            "total_ns": by_template.sums,
        }
        totals = np.array([sums(kind_of_template, each, len(present)) for each in columns.values()])
        in_order: dict[int, None] = {}
        for block in blocks(len(rows)):
            selected = kinds.take(rows.template[process.selected_rows(table, block)])
            in_order |= dict.fromkeys(selected[group(selected)[1]].tolist())
        for kind in in_order:
            amounts = totals[:, np.searchsorted(present, kind)].tolist()
            own = self.kinds.setdefault(texts[kind] if kind >= 0 else None, Counter())
            own.update(dict(zip(columns, amounts, strict=True)))

    def entry(self, kind: str | None) -> Transfer:
        totals = self.kinds.get(kind, Counter())
        total_ns = totals["total_ns"] if totals["timed"] or not totals["count"] else None
        size = None if totals["unsized"] else totals["bytes"]  # A partial sum would look whole.
        return {"count": totals["count"], "bytes": size, "total_ns": total_ns}


def copies_and_fills(summary: Keys) -> dict[str, Transfer]:
    """Return the totals of each kind that occurred, by the name that the report gives it."""
    kinds: dict[str, Transfer | None] = {f"memcpy {e['kind']}": e for e in summary["memcpys"] or ()}
    kinds["memset"] = summary["memsets"]
    return {kind: totals for kind, totals in kinds.items() if totals and totals["count"]}


class Transfers(Section[Keys]):
    detailed, light = False, True

    def __init__(self) -> None:
        self._copies, self._fills = _ByKind(), _ByKind()

    def add_process(self, context: Context, process: ProcessView) -> None:
        self._copies.add(process, "memcpys")
        self._fills.add(process, "memsets")

    def summarize(self, context: Context, summary: Keys) -> None:
        copies = self._copies
        summary["memcpys"] = [{"kind": kind, **copies.entry(kind)} for kind in copies.kinds]
        summary["memsets"] = self._fills.entry(None)

    @staticmethod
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
