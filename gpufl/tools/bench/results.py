"""What the benchmarks found: the arch file that holds it, and the table that shows it.

The top level of the file has TraceLens's keys and units, so that tool reads the same file. The
details are under the key `gpufl`. What was not measured is left out.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TextIO, TypedDict, get_args

from gpufl.device import peaks
from gpufl.model.wording import size
from gpufl.tools.bench.catalog import LATENCY, Benchmark, Card, Details, Measurement, Settings
from gpufl.tools.output import ProgressStream

SCHEMA = 1

_TopLevelKey = Literal[
    "mem_latency_us",
    "mem_bw_gbps",
    "pcie_h2d_gbps",
    "pcie_d2h_gbps",
    "empty_kernel_us",
    "launch_latency_us",
]
_TOP_LEVEL_KEYS: dict[str, _TopLevelKey] = {key: key for key in get_args(_TopLevelKey)}


class _Figures(TypedDict, total=False):
    mem_latency_us: float
    mem_bw_gbps: float
    pcie_h2d_gbps: float
    pcie_d2h_gbps: float
    max_achievable_tflops: dict[str, float]  # The keys are types, such as "matrix_bf16".
    empty_kernel_us: float
    launch_latency_us: float


class _ShareBasis(TypedDict):
    status: Literal["ok", "faulty", "unknown", "unsupported", "no clock"]
    ops_per_clock_per_sm: peaks.Rate
    clock_samples: int


class Share(_ShareBasis, total=False):
    """An arithmetic rate's share of the card's peak. The status says why it is unknown, if so."""

    clock_mhz: float
    lowest_clock_mhz: float
    percent: float
    peak_tflops: float


class DeviceEntry(Card):
    cuda_device: int
    nvml_index: int | None


class MeasurementEntry(Details):
    value: float
    unit: str


class GpuflEntry(TypedDict):
    schema: int
    device: DeviceEntry
    warmup_ms: float
    rep_ms: float
    # These four are keyed by benchmark.
    measurements: dict[str, MeasurementEntry]
    shares: dict[str, Share]
    failures: dict[str, str]
    skipped: dict[str, str]
    not_reached: list[str]
    warnings: list[str]


class ArchFile(_Figures):
    name: str
    memory_gb: int
    source: str
    gpufl: GpuflEntry


class Outcome(NamedTuple):
    """The end of one benchmark. Exactly one of `measured`, `skipped` and `failed` is set."""

    benchmark: Benchmark
    measured: Measurement | None = None
    share: Share | None = None
    skipped: str | None = None
    failed: str | None = None


@dataclass
class Results:
    benchmarks: Sequence[Benchmark]  # A signal can leave some of these without an outcome.
    settings: Settings
    card: Card
    nvml_index: int | None
    warnings: list[str]
    outcomes: list[Outcome] = field(default_factory=list)


def share_of_peak(key: str, tflops: float, card: Card, clocks_mhz: Sequence[float]) -> Share:
    """Compare a rate with the card's peak at the SM clocks that were sampled during the work."""
    rate = peaks.peak_rate(card["name"], card["capability"], key)
    share = Share(status="no clock", ops_per_clock_per_sm=rate, clock_samples=len(clocks_mhz))
    if clocks_mhz:
        # The highest clock counts. A reading trails the real clock, and one that is too low would
        # flatter the rate.
        share["clock_mhz"], share["lowest_clock_mhz"] = max(clocks_mhz), min(clocks_mhz)
    if isinstance(rate, str):
        share["status"] = rate
    elif clocks_mhz:
        peak_tflops = peaks.peak_tflops(rate, card["sms"], share["clock_mhz"])
        share["percent"] = round(100 * tflops / peak_tflops, 1)
        share["peak_tflops"] = round(peak_tflops, 3)
        share["status"] = "faulty" if share["percent"] > 100 else "ok"
    return share


def rounded(benchmark: Benchmark, value: float) -> float:
    """Round to an integer where TraceLens does, unless a small value could come out as 0."""
    if (benchmark.is_arithmetic or benchmark.key == "mem_bw_gbps") and value >= 10:
        return round(value)
    return float(f"{value:.3g}")


def make_arch_file(results: Results) -> ArchFile:
    card, settings = results.card, results.settings
    outcomes = {each.benchmark.key: each for each in results.outcomes}
    figures: _Figures = {}
    measurements: dict[str, MeasurementEntry] = {}
    for key, (benchmark, measured, *_) in outcomes.items():
        if measured is None:
            continue
        figure, exact = rounded(benchmark, measured.value), float(f"{measured.value:.6g}")
        if benchmark.is_arithmetic:
            figures.setdefault("max_achievable_tflops", {})[key] = figure
        else:
            figures[_TOP_LEVEL_KEYS[key]] = figure
        measurements[key] = {"value": exact, "unit": benchmark.unit, **measured.details}

    source = f"Measured by gpufl bench on {datetime.date.today()}"
    if LATENCY in measurements and not measurements[LATENCY]["is_dram"]:
        source += f"; {LATENCY} is from a table too small to show DRAM"
    return {
        "name": card["name"],
        "memory_gb": max(round(card["memory_bytes"] / 2**30), 1),
        **figures,
        "source": source,
        "gpufl": {
            "schema": SCHEMA,
            "device": {**card, "cuda_device": settings.device, "nvml_index": results.nvml_index},
            "warmup_ms": settings.warmup_ms,
            "rep_ms": settings.rep_ms,
            "measurements": measurements,
            "shares": {key: each.share for key, each in outcomes.items() if each.share},
            "failures": {key: each.failed for key, each in outcomes.items() if each.failed},
            "skipped": {key: each.skipped for key, each in outcomes.items() if each.skipped},
            "not_reached": [each.key for each in results.benchmarks if each.key not in outcomes],
            "warnings": results.warnings,
        },
    }


class Progress(ProgressStream):
    """Prints a row for each benchmark as it ends, so the table of results is also the progress."""

    def __init__(self, stream: TextIO | None, count: int) -> None:
        super().__init__(stream)
        self._count, self._begun = count, 0

    def show_card(self, card: Card) -> None:
        self.line(
            f"{card['name']}: compute capability {card['capability']}, {card['sms']} SMs, "
            f"{size(card['l2_bytes'])} of L2, {size(card['memory_bytes'])} of memory"
        )

    def begin(self, benchmark: Benchmark) -> None:
        self._begun += 1
        self._title = f"[{self._begun:>{len(str(self._count))}}/{self._count}] {benchmark.key:<17}"
        self.redraw(f"{self._title} ...")

    def end(self, outcome: Outcome) -> None:
        benchmark, measured = outcome.benchmark, outcome.measured
        if measured is None:
            state = f"FAILED. {outcome.failed}" if outcome.failed else f"skipped. {outcome.skipped}"
            self.line(f"{self._title} {state}")
            return
        figure = f"{rounded(benchmark, measured.value):>6,g} {benchmark.unit:<7}"
        remark = _share(outcome.share) if outcome.share else _method(measured.details)
        self.line(f"{self._title} {figure}  {remark}".rstrip())
        for line in _sweep(measured.details) if "sweep" in measured.details else ():
            self.line(line)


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
