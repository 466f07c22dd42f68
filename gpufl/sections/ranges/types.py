"""The types of the JSON report's `ranges` and `outside_ranges`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.sections import transfers


class Range(TypedDict):
    path: list[str]
    count: int
    host_ns: int
    gpu_ns: int | None
    launches: int | None
    own_ns: int | None
    flops: int | None
    bytes: int | None


class OutsideRanges(TypedDict):
    gpu_ns: int
    launches: int
    own_ns: int
    no_call_ns: int
    other_thread_ns: int
    other_thread_range: str | None


class Keys(transfers.Keys):
    ranges: list[Range] | None
    ranges_left_out: int | None
    outside_ranges: OutsideRanges | None
