"""The host's time in each CUDA function that launches work or waits for it."""

from __future__ import annotations

from collections import Counter

from gpufl.engine.launches import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals
from gpufl.sections.host_calls import tables
from gpufl.sections.host_calls.types import Keys as Keys
from gpufl.sections.section import Context, Section


class HostCalls(Section[Keys]):
    light = True
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._times: Counter[str] = Counter()

    def add_process(self, context: Context, process: ProcessView) -> None:
        texts, totals = (
            process.whole.texts,
            template_totals(process, "host_calls", least=0),
        )
        codes = process.codes("host_calls", "name").tolist()
        for code, count, ns in zip(
            codes, totals.counts.tolist(), totals.sums.tolist(), strict=True
        ):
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
