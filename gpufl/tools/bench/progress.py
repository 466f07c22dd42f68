"""Print a row for each benchmark as it ends, so that the table of results is also the progress."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TextIO

from gpufl.model.wording import size
from gpufl.tools.bench.catalog import Benchmark, Card, Details
from gpufl.tools.bench.results import Outcome, Share, rounded
from gpufl.tools.output import ProgressStream


class Progress:
    def __init__(self, stream: TextIO | None, count: int) -> None:
        self._stream, self._count, self._begun = ProgressStream(stream), count, 0

    def show_card(self, card: Card) -> None:
        self._stream.line(
            f"{card['name']}: compute capability {card['capability']}, {card['sms']} SMs, "
            f"{size(card['l2_bytes'])} of L2, {size(card['memory_bytes'])} of memory"
        )

    def begin(self, benchmark: Benchmark) -> None:
        self._begun += 1
        self._title = f"[{self._begun:>{len(str(self._count))}}/{self._count}] {benchmark.key:<17}"
        self._stream.redraw(f"{self._title} ...")

    def end(self, outcome: Outcome) -> None:
        benchmark, measured = outcome.benchmark, outcome.measured
        if measured is None:
            state = f"FAILED. {outcome.failed}" if outcome.failed else f"skipped. {outcome.skipped}"
            self._stream.line(f"{self._title} {state}")
            return
        figure = f"{rounded(benchmark, measured.value):>6,g} {benchmark.unit:<7}"
        remark = _share(outcome.share) if outcome.share else _method(measured.details)
        self._stream.line(f"{self._title} {figure}  {remark}".rstrip())
        for line in _sweep(measured.details) if "sweep" in measured.details else ():
            self._stream.line(line)

    def close(self) -> None:
        self._stream.close()


def _share(share: Share) -> str:
    status = share["status"]
    if status == "no clock":
        return "no share of the peak, since no clock was sampled"
    clock = f"at {share['clock_mhz']:,} MHz" if "clock_mhz" in share else "(no clock was sampled)"
    if "percent" not in share:
        return f"peak {status} {clock}"
    flag = ": FAULTY" if status == "faulty" else ""
    return f"{share['percent']:.1f}% of {share['peak_tflops']:,.1f} {clock}{flag}"


def _method(details: Details) -> str:
    if "sweep" in details:
        level = "DRAM" if details["is_dram"] else "perhaps L2"
        return f"{level}, {details['cycles']:,.0f} cycles at {details['clock_mhz']:,} MHz"
    return ", ".join(f"{name} {rate:,.0f}" for name, rate in details.get("tried", {}).items())


def _sweep(details: Details) -> Iterator[str]:
    levels = {point["table_bytes"]: level for level, point in details["levels"].items()}
    yield f"{'Table':>18} {'Cycles':>8} {'ns':>8}"
    for point in details["sweep"]:
        row = f"{size(point['table_bytes']):>18} {point['cycles']:>8,.1f} {point['ns']:>8,.1f}"
        yield f"{row}  {levels.get(point['table_bytes'], '')}".rstrip()
