"""Measure an empty kernel: its round trip from the host, and its own time on the GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.measurements.harness import Harness

_GRAPH_KERNELS = 1000
_LEAST_ROUND_TRIPS = 20


def measure(key: str, harness: Harness) -> Measurement:
    (kernel,) = harness.kernels("launches.cu", "empty_kernel")
    if key == "empty_kernel_us":
        # This needs a graph, since the host launches empty kernels more slowly than they run.
        graph = harness.device.graph_of(kernel, _GRAPH_KERNELS)
        harness.raise_clocks(graph)
        each_us = harness.time(graph).step_s * 1e6 / _GRAPH_KERNELS
        return Measurement(each_us, {"graph_kernels": _GRAPH_KERNELS})
    round_trip = harness.device.round_trip(kernel)
    harness.raise_clocks(round_trip)
    _repeat(round_trip, harness.settings.warmup_ms)
    times_ns = _repeat(round_trip, harness.settings.rep_ms)
    return Measurement(statistics.median(times_ns) / 1e3, {"launches": len(times_ns)})


def _repeat(round_trip: Callable[[], None], for_ms: float) -> list[int]:
    times_ns: list[int] = []
    until = time.perf_counter_ns() + for_ms * 1e6
    while (began := time.perf_counter_ns()) < until or len(times_ns) < _LEAST_ROUND_TRIPS:
        round_trip()
        times_ns.append(time.perf_counter_ns() - began)
    return times_ns
