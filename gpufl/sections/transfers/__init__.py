"""The count, bytes and time of the copies of each kind, and of the fills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from gpufl.engine.activity import Activity
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.model.arrays import group, sums
from gpufl.model.finding import Finding
from gpufl.sections.section import Context, Section
from gpufl.sections.transfers import tables
from gpufl.sections.transfers.pageable import PageableCopies
from gpufl.sections.transfers.types import Keys as Keys
from gpufl.sections.transfers.types import Transfer


class Transfers(Section[Keys]):
    detailed, light = False, True
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._copies, self._fills, self._pageable = _ByKind(), _ByKind(), PageableCopies()

    def add_process(self, context: Context, process: ProcessView) -> None:
        self._copies.add(process, "memcpys")
        self._fills.add(process, "memsets")

    def add_device(self, context: Context, activity: Activity) -> None:
        self._pageable.add(activity)

    def summarize(self, context: Context, summary: Keys) -> None:
        copies = self._copies
        summary["memcpys"] = [{"kind": kind, **copies.entry(kind)} for kind in copies.kinds]
        summary["memsets"] = self._fills.entry(None)

    def findings(self, context: Context, summary: Keys) -> Iterable[Finding]:
        return self._pageable.findings(context.working_ns)


class _ByKind:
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
        selected = kinds[rows.template[process.selected_mask(table)]]
        for kind in selected[group(selected)[1]].tolist():
            amounts = totals[:, np.searchsorted(present, kind)].tolist()
            own = self.kinds.setdefault(texts[kind] if kind >= 0 else None, Counter())
            own.update(dict(zip(columns, amounts, strict=True)))

    def merge(self, later: _ByKind) -> None:
        for kind, totals in later.kinds.items():
            self.kinds.setdefault(kind, Counter()).update(totals)

    def entry(self, kind: str | None) -> Transfer:
        totals = self.kinds.get(kind, Counter())
        total_ns = totals["total_ns"] if totals["timed"] or not totals["count"] else None
        size = None if totals["unsized"] else totals["bytes"]  # A partial sum would look whole.
        return {"count": totals["count"], "bytes": size, "total_ns": total_ns}
