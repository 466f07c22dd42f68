"""The count, bytes and time of the copies of each kind, and of the fills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from gpufl.engine.activity import REPEATS, Activity
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.model.arrays import Array, group, sums
from gpufl.model.finding import LEAST_NS, Finding, duration, size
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


# A smaller copy takes about as long from pinned memory.
_LEAST_BYTES = 65_536
_LEAST_SHARE = 0.05
# A burst this many times the usual one is the upload of a model, not a step of the loop.
_OUTLIER = 8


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
        selected = kinds[rows.template[process.selected_mask(table)]]
        for kind in selected[group(selected)[1]].tolist():
            amounts = totals[:, np.searchsorted(present, kind)].tolist()
            own = self.kinds.setdefault(texts[kind] if kind >= 0 else None, Counter())
            own.update(dict(zip(columns, amounts, strict=True)))

    def entry(self, kind: str | None) -> Transfer:
        totals = self.kinds.get(kind, Counter())
        total_ns = totals["total_ns"] if totals["timed"] or not totals["count"] else None
        size = None if totals["unsized"] else totals["bytes"]  # A partial sum would look whole.
        return {"count": totals["count"], "bytes": size, "total_ns": total_ns}


def _repeated(activity: Activity, start: Array, sizes: Array) -> Array:
    """Mark the copies that a loop makes. The copies between two kernels form one burst."""
    burst = np.unique(activity.device.kernels_before(start), return_inverse=True)[1]
    moved = np.bincount(burst, sizes)
    if len(moved) < REPEATS:
        # A loop of copies alone moves one size again and again; a model's weights differ.
        return np.full(len(sizes), sizes.min() == sizes.max())
    marks: Array = moved[burst] <= _OUTLIER * np.median(moved)
    return marks


def copies_and_fills(summary: Keys) -> dict[str, Transfer]:
    """Return the totals of each kind that occurred, by the name that the report gives it."""
    kinds: dict[str, Transfer | None] = {f"memcpy {e['kind']}": e for e in summary["memcpys"] or ()}
    kinds["memset"] = summary["memsets"]
    return {kind: totals for kind, totals in kinds.items() if totals and totals["count"]}


class Transfers(Section[Keys]):
    detailed, light = False, True

    def __init__(self) -> None:
        self._copies, self._fills = _ByKind(), _ByKind()
        self._pageable: Counter[str] = Counter()

    def add_process(self, context: Context, process: ProcessView) -> None:
        self._copies.add(process, "memcpys")
        self._fills.add(process, "memsets")

    def add_device(self, context: Context, activity: Activity) -> None:
        """Add the copies from and to pageable memory that the program's loop makes."""
        process = activity.device.process
        copies = process.rows["memcpys"]
        pageable = process.templates_where("memcpys", "source_memory", "pageable".__eq__)
        pageable |= process.templates_where("memcpys", "destination_memory", "pageable".__eq__)
        # A row may stand for a batch of copies. One whose bytes are unknown has 0, and is left out.
        pageable &= copies.shared("bytes") // copies.shared("copies") >= _LEAST_BYTES
        pageable &= copies.shared("device") == activity.device.number
        rows = np.flatnonzero(pageable[copies.template] & process.selected_mask("memcpys"))
        start, end = map(process.clipped, copies.times(rows))
        finished = (start > 0) & (end > start)
        start, end, rows = start[finished], end[finished], rows[finished]
        sizes = copies.values("bytes", rows)
        if len(sizes) < REPEATS or not (in_loop := _repeated(activity, start, sizes)).any():
            return
        start, end, sizes = start[in_loop], end[in_loop], sizes[in_loop]
        exposed = np.maximum(end - start - activity.kernel_time(start, end), 0)
        self._pageable["copies"] += int(copies.values("copies", rows[in_loop]).sum())
        self._pageable["bytes"] += int(sizes.sum())
        self._pageable["total_ns"] += int((end - start).sum())
        self._pageable["exposed_ns"] += min(int(exposed.sum()), activity.times.busy)

    def summarize(self, context: Context, summary: Keys) -> None:
        copies = self._copies
        summary["memcpys"] = [{"kind": kind, **copies.entry(kind)} for kind in copies.kinds]
        summary["memsets"] = self._fills.entry(None)

    def findings(self, context: Context, summary: Keys) -> Iterator[Finding]:
        totals, working_ns = self._pageable, context.working_ns
        if totals["exposed_ns"] >= max(_LEAST_SHARE * working_ns, LEAST_NS):
            yield Finding(
                "pageable_copies",
                "Repeated copies use pageable host memory",
                f"{totals['copies']:,} copies moved {size(totals['bytes'])} at "
                f"{size(1e9 * totals['bytes'] / totals['total_ns'])}/s, and for "
                f"{duration(totals['exposed_ns'])} of that no kernel ran.",
                "Pin the host buffer (cudaMallocHost; in PyTorch, pin_memory=True and "
                "non_blocking=True), and copy on another stream to overlap with kernels.",
                totals["exposed_ns"] / working_ns,
                dict(totals),
            )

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
