"""The types of the JSON report's `telemetry`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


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


class Keys(Core):
    telemetry: list[GpuTelemetry] | None
