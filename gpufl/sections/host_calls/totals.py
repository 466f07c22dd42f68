"""The host's time in each function that launches work or waits for it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from gpufl.engine.launches import call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import template_totals


class CallTotals:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._times: Counter[str] = Counter()

    def add(self, process: ProcessView) -> None:
        texts, totals = (
            process.whole.texts,
            template_totals(process, "host_calls", least=0),
        )
        codes = process.codes("host_calls", "name").tolist()
        for code, count, total in zip(
            codes, totals.counts.tolist(), totals.sums.tolist(), strict=True
        ):
            if count:
                self._counts[texts[code]] += count
                self._times[texts[code]] += total

    def merge(self, other: CallTotals) -> None:
        self._counts.update(other._counts)
        self._times.update(other._times)

    def by_function(self) -> list[dict[str, Any]]:
        """The most time first."""
        return [
            {"name": name, "kind": call_kind(name), "count": self._counts[name], "total_ns": total}
            for name, total in sorted(self._times.items(), key=lambda each: (-each[1], each[0]))
        ]
