"""The host's time in each CUDA function that launches work, waits for it or stalls it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

from gpufl.engine.joins import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.model.summary import Core
from gpufl.model.table import DURATION, NAME, NUMBER, TEXT, Column, Place, Table
from gpufl.sections.section import Context, Report, Section


class HostCall(TypedDict):
    name: str
    kind: str
    count: int
    total_ns: int


class Keys(Core):
    host_calls: list[HostCall] | None


class HostCalls(Section[Keys]):
    light = True

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._times: Counter[str] = Counter()

    def add_process(self, context: Context, process: ProcessView) -> None:
        totals, texts = template_totals(process, "host_calls", least=0), process.whole.texts
        columns = process.codes("host_calls", "name"), totals.counts, totals.sums
        for code, count, ns in zip(*(column.tolist() for column in columns), strict=True):
            if count:
                self._counts[texts[code]] += count
                self._times[texts[code]] += ns

    def summarize(self, context: Context, summary: Keys) -> None:
        if not context.view.recorded("host_calls"):
            return
        summary["host_calls"] = [
            {"name": name, "kind": call_kind(name), "count": self._counts[name], "total_ns": ns}
            for name, ns in sorted(self._times.items(), key=lambda each: (-each[1], each[0]))
        ]

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        calls, left_out = report.first(report.summary["host_calls"])
        columns = [
            Column("Call", NAME, (call["name"] for call in calls)),
            Column("Count", NUMBER, (call["count"] for call in calls)),
            Column("Time", DURATION, (call["total_ns"] for call in calls)),
            Column("Mean", DURATION, (call["total_ns"] / call["count"] for call in calls)),
            Column("Kind", TEXT, (call["kind"] for call in calls), optional=True),
        ]
        yield Table("Host time in calls to CUDA", columns, left_out, place=Place.DETAILS)
