"""The results of `gpufl bench`, a row as each comes, so that the table is also the progress."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TextIO

from gpufl.model.wording import printable, size
from gpufl.tools.bench.arch_json import rounded
from gpufl.tools.bench.catalog import Benchmark, Card
from gpufl.tools.bench.survey import Outcome

_CLEAR_LINE = "\r\x1b[K"


class BenchTable:
    def __init__(self, stream: TextIO | None, count: int) -> None:
        self._stream, self._count, self._begun = stream, count, 0
        self._is_live = bool(stream and stream.isatty() and os.environ.get("TERM") != "dumb")

    def found(self, card: Card) -> None:
        self._line(
            f"{card.name}: compute capability {card.capability}, {card.sms} SMs, "
            f"{size(card.l2_bytes)} of L2, {size(card.memory_bytes)} of memory"
        )

    def begin(self, benchmark: Benchmark) -> None:
        self._begun += 1
        self._title = f"[{self._begun:>{len(str(self._count))}}/{self._count}] {benchmark.key:<17}"
        if self._is_live:
            self._write(f"{self._title} ...")

    def end(self, outcome: Outcome) -> None:
        benchmark, measured = outcome.benchmark, outcome.measured
        if measured is None:
            state = f"FAILED. {outcome.failed}" if outcome.failed else f"skipped. {outcome.skipped}"
            self._line(f"{self._title} {state}")
            return
        figure = f"{rounded(benchmark, measured.value):>6,g} {benchmark.unit:<7}"
        remark = _share(outcome.share) if outcome.share else _method(measured.details)
        self._line(f"{self._title} {figure}  {remark}".rstrip())
        for line in _sweep(measured.details) if "sweep" in measured.details else ():
            self._line(line)

    def close(self) -> None:
        if self._is_live:
            self._write(_CLEAR_LINE)

    def _line(self, text: str) -> None:
        self.close()
        self._write(f"{printable(text)}\n")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # the JSON is still wanted if the terminal has gone
            if self._stream:
                print(text, end="", file=self._stream, flush=True)


def _share(share: dict[str, Any]) -> str:
    clock = f"at {share['clock_mhz']:,} MHz" if "clock_mhz" in share else "(no clock was sampled)"
    if "percent" not in share:
        return f"peak {'unsupported' if share['status'] == 'unsupported' else 'unknown'} {clock}"
    flag = ": FAULTY" if share["status"] == "faulty" else ""
    return f"{share['percent']:.1f}% of {share['peak_tflops']:,.1f} {clock}{flag}"


def _method(details: dict[str, Any]) -> str:
    if "sweep" in details:
        level = "DRAM" if details["is_dram"] else "perhaps L2"
        return f"{level}, {details['cycles']:,.0f} cycles at {details['clock_mhz']:,} MHz"
    return ", ".join(f"{name} {rate:,.0f}" for name, rate in details.get("tried", {}).items())


def _sweep(details: dict[str, Any]) -> Iterator[str]:
    levels = {point["table_bytes"]: level for level, point in details["levels"].items()}
    yield f"{'Table':>18} {'Cycles':>8} {'ns':>8}"
    for point in details["sweep"]:
        row = f"{size(point['table_bytes']):>18} {point['cycles']:>8,.1f} {point['ns']:>8,.1f}"
        yield f"{row}  {levels.get(point['table_bytes'], '')}".rstrip()
