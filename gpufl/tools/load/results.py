"""The results of `gpufl load`, as JSON and as lines of progress. What was not measured is null."""

from __future__ import annotations

from typing import Literal, TextIO, TypedDict

from gpufl.tools.load.plan import Plan
from gpufl.tools.output import ProgressStream

SCHEMA = 1

Verdict = Literal["passed", "failed", "unverified"]

_REDRAW_S = 0.2
_PLAIN_EVERY_S = 10.0
_BAR_WIDTH = 20


class Check(TypedDict):
    """One comparison of a phase's telemetry with the bounds that its regime implies."""

    series: list[str]  # The means of these series are summed.
    unit: str
    measured: float | None
    at_least: float | None
    at_most: float | None
    result: Verdict
    note: str | None


class Phase(TypedDict):
    cycle: int
    regime: str
    skipped: str | None  # This is the reason, if the regime could not run.
    start_ns: int | None  # This is Unix time.
    seconds: float | None
    rate: float | None
    unit: str | None
    buffer_bytes: int | None
    means: dict[str, float | None] | None  # The keys are names of series.
    checks: list[Check] | None


class RankIdentity(TypedDict):
    rank: int
    host: str
    # These describe the rank's GPU, if it has one.
    device: int | None
    name: str | None
    uuid: str | None


class RankResults(RankIdentity):
    phases: list[Phase]


class Fault(TypedDict):
    """What came of --trigger-xid."""

    outcome: Literal["faulted", "no fault", "failed before launch"]
    error: str | None  # This is the name of CUDA's status.
    heard: list[int] | None  # These are the Xid codes that NVML reported, if it could listen.


class Results(TypedDict):
    schema: int
    ended: Literal["finished", "interrupted", "error"]
    error: str | None
    signal: int | None
    verification: Verdict | None
    xid: Fault | None
    options: Plan
    ranks: list[RankResults]


def _amount(value: float, unit: str) -> str:
    return f"{value:.1f}%" if unit == "%" else f"{value / 1e9:,.2f} GB/s"


def _rate(rate: float, unit: str | None) -> str:
    return f"{rate:,.{1 if rate >= 10 else 3}f} {unit}"


def describe_check(check: Check) -> str:
    words, unit = " + ".join(check["series"]), check["unit"]
    if check["measured"] is not None:
        bounds = (
            f"{name} {_amount(bound, unit)}"
            for name, bound in (("at least", check["at_least"]), ("at most", check["at_most"]))
            if bound is not None
        )
        words += f" {_amount(check['measured'], unit)}, wanted {' and '.join(bounds)}"
    return f"{words}. {check['note']}" if check["note"] else words


class Progress(ProgressStream):
    """Shows each phase on one line that is redrawn on a terminal, or else in plain lines."""

    def __init__(self, stream: TextIO | None) -> None:
        super().__init__(stream)
        self._title, self._seconds, self._next_at = "", 0.0, 0.0
        self._unit: str | None = None
        self._skips: set[tuple[str, str]] = set()  # Each reason to skip is printed only once.

    def begin(self, cycle: int, regime: str, seconds: float, unit: str | None) -> None:
        self._title, self._seconds, self._unit = _title(cycle, regime), seconds, unit
        self._next_at = 0.0 if self.is_live else _PLAIN_EVERY_S
        if not self.is_live:
            self.line(f"{self._title} started, for {round(seconds, 2):g} s")

    def update(self, seconds: float, rate: float | None) -> None:
        if not self._next_at <= seconds < self._seconds:
            return
        self._next_at = seconds + (_REDRAW_S if self.is_live else _PLAIN_EVERY_S)
        state = f"{seconds:.0f} of {self._seconds:.0f} s"
        if rate is not None:
            state += f", {_rate(rate, self._unit)}"
        if self.is_live:
            bar = "#" * round(_BAR_WIDTH * seconds / self._seconds)
            self.redraw(f"{self._title} [{bar:-<{_BAR_WIDTH}}] {state}")
        else:
            self.line(f"{self._title} {state}")

    def end(self, by_rank: list[Phase]) -> None:
        """Print a phase's result. Of the ranks other than 0, print only the failed checks."""
        first, several = by_rank[0], len(by_rank) > 1
        title = _title(first["cycle"], first["regime"])
        if first["skipped"]:
            if (first["regime"], first["skipped"]) not in self._skips:
                self._skips.add((first["regime"], first["skipped"]))
                self.line(f"{title} skipped. {first['skipped']}")
            return
        words = f"{title} done in {first['seconds']:.1f} s"
        if rates := [phase["rate"] for phase in by_rank if phase["rate"] is not None]:
            words += f", {_rate(min(rates), first['unit'])}"
            if several:
                words += f" to {_rate(max(rates), first['unit'])} for each rank"
        self.line(words)
        for rank, phase in enumerate(by_rank):
            for check in phase["checks"] or ():
                if rank == 0 or check["result"] == "failed":
                    where = f" on rank {rank}" if several else ""
                    self.line(f"  {check['result']}{where}: {describe_check(check)}")


def _title(cycle: int, regime: str) -> str:
    return f"cycle {cycle}  {regime:<9}"
