"""A survey as an arch file: TraceLens's keys and units, a few of ours, and the rest in `gpufl`."""

from __future__ import annotations

import datetime
from typing import Any

from gpufl.tools.bench.catalog import LATENCY, Benchmark, Card
from gpufl.tools.bench.survey import Survey

SCHEMA = 1


def rounded(benchmark: Benchmark, value: float) -> float:
    """TraceLens writes integers, but would divide by one that came out as 0."""
    if (benchmark.is_arithmetic or benchmark.key == "mem_bw_gbps") and value >= 10:
        return round(value)
    return float(f"{value:.3g}")


def arch_json(survey: Survey, card: Card) -> dict[str, Any]:
    outcomes = {each.benchmark.key: each for each in survey.outcomes}
    figures: dict[str, Any] = {}
    details: dict[str, Any] = {}
    for key, (benchmark, measured, *_) in outcomes.items():
        if measured:
            is_rate = benchmark.is_arithmetic
            place = figures.setdefault("max_achievable_tflops", {}) if is_rate else figures
            place[key] = rounded(benchmark, measured.value)
            exact = float(f"{measured.value:.6g}")
            details[key] = {"value": exact, "unit": benchmark.unit, **measured.details}

    source = f"Measured by gpufl bench on {datetime.date.today()}"
    if LATENCY in details and not details[LATENCY]["is_dram"]:
        source += f"; {LATENCY} is from a table too small to show DRAM"
    ours = {
        "schema": SCHEMA,
        "device": {
            **card._asdict(),
            "cuda_device": survey.options.device,
            "nvml_index": survey.gpu and survey.gpu.nvml_index,
        },
        "warmup_ms": survey.options.warmup_ms,
        "rep_ms": survey.options.rep_ms,
        "measurements": details,
        "shares": {key: each.share for key, each in outcomes.items() if each.share},
        "failures": {key: each.failed for key, each in outcomes.items() if each.failed},
        "skipped": {key: each.skipped for key, each in outcomes.items() if each.skipped},
        "not_reached": [each.key for each in survey.benchmarks if each.key not in outcomes],
        "warnings": survey.warnings,
    }
    memory_gb = max(round(card.memory_bytes / 2**30), 1)
    return {"name": card.name, "memory_gb": memory_gb, **figures, "source": source, "gpufl": ours}
