"""The types of the JSON report's `roofline`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class ArchFile(TypedDict):
    file: str
    name: str | None


class Ceilings(TypedDict):
    """The limits of one card for one data type. Each source is "arch" or "peak table"."""

    kind: str | None
    tflops: float | None
    tflops_source: str | None
    gbps: float | None
    gbps_source: str | None
    latency_us: float | None


class SpeedOfLight(TypedDict):
    share: float | None
    faulty: bool
    rate: int | str | None
    sms: int | None
    clock_mhz: int | None
    clock_source: str | None
    peak_tflops: float | None


class RooflineRange(TypedDict):
    path: list[str]
    dtype: str | None
    gpu: str
    count: int
    launches: int
    gpu_ns: int
    own_ns: int
    flops: int
    bytes: int | None
    bound: str | None
    unclassed: str | None
    compute_ns: float | None
    transfer_ns: float | None
    latency_ns: float | None
    roofline_ns: float | None
    roofline_share: float | None
    ceilings: Ceilings
    speed_of_light: SpeedOfLight | None
    launch_call_ns: int
    launch_share: float | None


class Roofline(TypedDict):
    arch: ArchFile | None
    rule: str
    ranges: list[RooflineRange]
    left_out: int


class Keys(Core):
    roofline: Roofline | None
