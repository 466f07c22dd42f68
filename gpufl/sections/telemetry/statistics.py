"""The statistics of one GPU's telemetry, with each sample weighed by the work just before it.

A sample's reach is the time that it stands for: back to the previous sample, or REACH_NS at most.
"""

from __future__ import annotations

from typing import NamedTuple, TypedDict

import numpy as np

from gpufl.engine.work import COPY, DeviceWork
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks
from gpufl.model.series import SERIES, SLOWDOWNS, THROTTLE_REASONS
from gpufl.model.summary import Process


class ProcessGpu(TypedDict):
    """A GPU that a process used. `device` is CUDA's number for it, and `gpu` is NVML's."""

    process: int
    pid: int
    rank: int | None
    device: int | None
    gpu: int
    uuid: str | None
    name: str | None


class Statistics(TypedDict):
    unit: str
    mean: float
    min: float
    max: float


class Throttling(TypedDict):
    share: float
    samples: int
    kernel_ns: int | None
    reasons: dict[str, float]
    sm_clock_mhz: int | None
    full_sm_clock_mhz: int | None


class GpuTelemetry(ProcessGpu):
    over: str
    samples: int
    covered_ns: int
    interval_s: float
    series: dict[str, Statistics | None]
    throttling: Throttling | None


# A sample says nothing of work that ended longer before it than this.
REACH_NS = 250_000_000


class Weights(NamedTuple):
    """Times in ns. The arrays have one for the reach of each sample."""

    work: Array  # The time in which work ran, or the whole interval if no work was timed.
    kernels: Array | None = None  # The time in which a kernel ran.
    all_kernels_ns: int | None = None  # That time in all, including what no sample reaches.


def reaches(times: Array) -> Array:
    """Return the start and the end of each sample's reach, one after the other."""
    earlier = np.concatenate([times[:1], times[:-1]])
    return np.column_stack([np.maximum(earlier, times - REACH_NS), times]).ravel()


class _Cover:
    """Sums how much time before each edge is covered by intervals, added in order of start."""

    def __init__(self, edges: Array) -> None:
        self._edges, self._before = edges, np.zeros(len(edges), np.int64)
        self._reach = 0

    def add(self, start: Array, end: Array) -> None:
        if not len(start):
            return
        reach = np.maximum.accumulate(np.concatenate([[self._reach], end]))
        start, self._reach = np.maximum(start, reach[:-1]), int(reach[-1])
        lengths = np.maximum(end - start, 0)
        at = np.maximum(np.searchsorted(start, self._edges, "right") - 1, 0)
        earlier = (np.cumsum(lengths) - lengths)[at]
        self._before += earlier + (self._edges - start[at]).clip(0, lengths[at])

    @property
    def per_interval(self) -> Array:
        return np.diff(self._before, prepend=self._before[:1])


def by_work(device: DeviceWork, times: Array) -> Weights:
    work_cover, kernel_cover = _Cover(reaches(times)), _Cover(reaches(times))
    for block in blocks(len(device)):
        work = device.take(np.arange(*block.indices(len(device))))
        kept = slice(None) if work.selected is None else work.selected
        start, end = (device.process.clipped(each[kept]) for each in (work.start, work.end))
        is_kernel = work.kind[kept] != COPY
        work_cover.add(start, end)
        kernel_cover.add(start[is_kernel], end[is_kernel])
    kernels = kernel_cover.per_interval
    return Weights(work_cover.per_interval[1::2], kernels[1::2], int(kernels.sum()))


def by_time(times: Array, period: tuple[int, int]) -> Weights:
    within = times.clip(*period)
    return Weights(np.diff(within, prepend=within[:1]))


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
