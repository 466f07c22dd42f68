"""The statistics of one GPU's telemetry series, and how much of its work was throttled."""

from __future__ import annotations

import numpy as np

from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.series import SERIES, SLOWDOWNS, THROTTLE_REASONS
from gpufl.model.summary import Process
from gpufl.sections.telemetry.sample_weights import Weights
from gpufl.sections.telemetry.types import GpuTelemetry, ProcessGpu, Statistics, Throttling


def process_gpu(track: Track, process: Process) -> ProcessGpu:
    return {
        "process": track.process,
        "pid": process["pid"],
        "rank": process["rank"],
        "device": None if track.device < 0 else track.device,
        "gpu": track.gpu.gpu,
        "uuid": track.gpu.uuid,
        "name": track.gpu.name,
    }


def describe_track(track: Track, process: Process, weights: Weights) -> GpuTelemetry:
    return {
        **process_gpu(track, process),
        "over": "run" if weights.kernels is None else "work",
        "samples": int(np.count_nonzero(weights.work)),
        "covered_ns": int(weights.work.sum()),
        "interval_s": track.interval_s,
        "series": {
            name: _statistics(values, weights.work, SERIES[name].unit)
            for name, values in track.series.items()
            if SERIES[name].unit != "mask"
        },
        "throttling": _throttling(track, weights),
    }


def _mean(values: Array, weights: Array) -> float | None:
    known = ~np.isnan(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None


def _statistics(values: Array, weights: Array, unit: str) -> Statistics | None:
    if (mean := _mean(values, weights)) is None:
        return None
    counted = values[weights > 0]
    least, most = float(np.nanmin(counted)), float(np.nanmax(counted))
    return {"unit": unit, "mean": round(mean, 3), "min": least, "max": most}


def _throttling(track: Track, own: Weights) -> Throttling | None:
    """Shares are of the time in which kernels ran, where that is known."""
    if (masks := track.series.get("throttle_reasons")) is None:
        return None
    weights = (own.work if own.kernels is None else own.kernels) * ~np.isnan(masks)
    if not (total := int(weights.sum())):
        return None
    bits = np.nan_to_num(masks).astype(np.int64)
    under = {name: bits & THROTTLE_REASONS[name] != 0 for name in SLOWDOWNS}
    slowed = np.logical_or.reduce(list(under.values()))
    clocks = track.series.get("sm_clock", np.full(len(masks), np.nan))
    clock = _mean(clocks, weights * slowed)
    # A card's stated maximum can be far above any clock that it reaches.
    free = clocks[~slowed & (clocks > (clock or np.inf))]
    usual = float(free.max()) if len(free) else track.gpu.max_sm_clock_mhz
    shares = {name: int(weights[marks].sum()) / total for name, marks in under.items()}
    slowed_ns = int(weights[slowed].sum())
    return {
        "share": round(slowed_ns / total, 4),
        "samples": int(np.count_nonzero(weights * slowed)),
        "kernel_ns": own.all_kernels_ns and round(own.all_kernels_ns * slowed_ns / total),
        "reasons": {
            name: round(share, 4)
            for name, share in sorted(shares.items(), key=lambda each: -each[1])
            if share
        },
        "sm_clock_mhz": None if clock is None else round(clock),
        "full_sm_clock_mhz": round(usual) if clock and usual else None,
    }
