"""What the benchmarks found, and the arch file that holds it.

The top level of the file has TraceLens's keys and units, so that tool reads the same file. The
details are under the key `gpufl`. What was not measured is left out.
"""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict, get_args

from gpufl.device import peaks
from gpufl.tools.bench.catalog import LATENCY, Benchmark, Card, Details, Measurement, Settings

SCHEMA = 1

_ShareStatus = Literal["ok", "faulty", "unknown", "unsupported", "no clock"]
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


class _Clocks(TypedDict, total=False):
    clock_mhz: float
    lowest_clock_mhz: float


class _Peak(TypedDict, total=False):
    percent: float
    peak_tflops: float


class Share(_Clocks, _Peak):
    """An arithmetic rate's share of the card's peak. The status says why it is unknown, if so."""

    status: _ShareStatus
    ops_per_clock_per_sm: peaks.Rate
    clock_samples: int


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
    clocks: _Clocks = {}
    peak: _Peak = {}
    if clocks_mhz:
        # The highest clock counts. A reading trails the real clock, and one that is too low would
        # flatter the rate.
        clocks = {"clock_mhz": max(clocks_mhz), "lowest_clock_mhz": min(clocks_mhz)}
    status: _ShareStatus
    if isinstance(rate, str):
        status = rate
    elif not clocks_mhz:
        status = "no clock"
    else:
        peak_tflops = peaks.peak_tflops(rate, card["sms"], max(clocks_mhz))
        percent = round(100 * tflops / peak_tflops, 1)
        status = "faulty" if percent > 100 else "ok"
        peak = {"percent": percent, "peak_tflops": round(peak_tflops, 3)}
    return {
        "status": status,
        **peak,
        "ops_per_clock_per_sm": rate,
        "clock_samples": len(clocks_mhz),
        **clocks,
    }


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
