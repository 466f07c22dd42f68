"""Copies, fills and unfinished work, from the kernel pass alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gpufl.engine.arrow_columns import values
from gpufl.engine.launches import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import TemplateTotals
from gpufl.model.arrays import group, sums
from gpufl.model.verdict import Verdict, counted, some_names


class Transfers:
    """The count, bytes and time of copies by their kind, or of fills."""

    def __init__(self) -> None:
        self._totals: dict[str | None, Counter[str]] = {}

    def add(self, process: ProcessView, table: str, tally: TemplateTotals, whole: bool) -> None:
        rows, texts = process.rows[table], process.whole.texts
        kinds = process.codes(table, "kind")
        met = kinds[rows.template if whole else rows.template[process.selected_mask(table)]]
        present, kind_of = np.unique(kinds, return_inverse=True)
        sizes = rows.shared("bytes")
        columns = {
            "count": tally.counts * (rows.shared("copies") if rows.has("copies") else 1),
            "bytes": tally.counts * sizes,
            "unsized": tally.counts * (sizes == 0),
            "timed": tally.timed,
            "total_ns": tally.sums,
        }
        totals = np.array([sums(kind_of, each, len(present)) for each in columns.values()])
        for kind in met[group(met)[1]].tolist():
            amounts = totals[:, np.searchsorted(present, kind)].tolist()
            own = self._totals.setdefault(texts[kind] if kind >= 0 else None, Counter())
            own.update(dict(zip(columns, amounts, strict=True)))

    def merge(self, other: Transfers) -> None:
        for kind, totals in other._totals.items():
            self._totals.setdefault(kind, Counter()).update(totals)

    def by_kind(self) -> list[dict[str, Any]]:
        return [{"kind": kind, **self.entry(kind)} for kind in self._totals]

    def entry(self, kind: str | None = None) -> dict[str, Any]:
        totals = self._totals.get(kind, Counter())
        total_ns = totals["total_ns"] if totals["timed"] or not totals["count"] else None
        size = None if totals["unsized"] else totals["bytes"]  # a partial sum would look whole
        return {"count": totals["count"], "bytes": size, "total_ns": total_ns}


@dataclass
class WorkFlaws:
    """Counts by table."""

    rows: Counter[str] = field(default_factory=Counter)
    backwards: Counter[str] = field(default_factory=Counter)
    untimed: Counter[str] = field(default_factory=Counter)
    untimed_names: dict[str, None] = field(default_factory=dict)  # of kernels, in order

    def add(self, process: ProcessView) -> None:
        for table in WORK_TABLES:
            rows = process.rows[table]
            self.rows[table] += len(rows)
            self.untimed[table] += len(rows.untimed)
            self.backwards[table] += int(np.count_nonzero(rows.duration < 0))
        kernels, names = process.rows["kernels"], process.whole.names
        codes = process.codes("kernels", "symbol")[kernels.template[kernels.untimed]]
        self.untimed_names |= dict.fromkeys(names[code] for code in codes[group(codes)[1]])

    def merge(self, other: WorkFlaws) -> None:
        for key, own in vars(self).items():
            own.update(getattr(other, key))

    def check(self, verdict: Verdict) -> None:
        if not self.rows.total():
            verdict.gaps.append(
                "The kernel pass is empty: no kernel, memcpy or memset was recorded."
            )
        elif not self.rows["kernels"]:
            verdict.cautions.append(
                "No kernel was recorded: the capture has only memcpys and memsets."
            )
        for table in WORK_TABLES:
            noun = table.removesuffix("s")
            if backwards := self.backwards[table]:
                verdict.gaps.append(
                    f"The times of {counted(backwards, noun)} run backwards, so the totals are "
                    "wrong."
                )
            if untimed := self.untimed[table]:
                names = f": {some_names(self.untimed_names)}" if noun == "kernel" else ""
                verdict.gaps.append(
                    f"{counted(untimed, noun)} had not finished when last seen, and the times are "
                    f"missing{names}."
                )


def unfinished(process: ProcessView, entry: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each stream with unfinished kernels, the first of them, which holds up the rest.

    A device fault also erases the times of kernels that finished, so there each name is listed.
    During a hang, CUPTI withholds the times of all that was launched after a context's first
    unfinished work, so there the other streams' kernels may have finished.
    `entry` is the process's in the summary.
    """
    kernels, faulted = process.rows["kernels"], bool(entry["device_fault"])
    if not len(kernels.untimed):
        return []
    place = ["process", "device", "context", "stream"]
    batch = process.whole.arrow.batch(process.index, "kernels", kernels.only(kernels.untimed))
    untimed = pa.Table.from_batches([batch])
    untimed = untimed.sort_by([(key, "ascending") for key in (*place, "correlation_id")])
    stream, first = group(*(values(untimed, key, -1) for key in place + ["name"] * faulted))
    shown = untimed.select([*place, "pid", "name", "graph_id"]).take(first).to_pylist()
    launched, context = (values(untimed, key, -1)[first] for key in ("correlation_id", "context"))
    for kernel, count, at in zip(shown, np.bincount(stream).tolist(), launched, strict=True):
        is_later = bool(at > launched[context == kernel["context"]].min())
        kernel["rank"], kernel["queued_behind"] = entry["rank"], None if faulted else count - 1
        kernel["may_have_finished"] = faulted or (process.file.has_held_rows and is_later)
    return sorted(shown, key=lambda kernel: kernel["may_have_finished"])
