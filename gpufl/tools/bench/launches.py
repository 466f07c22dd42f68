"""What a kernel that does nothing costs the host, and what it costs the GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.rig import Rig

_GRAPH_KERNELS = 1000
_LEAST_ROUND_TRIPS = 20


def measure(key: str, rig: Rig) -> Measurement:
    (kernel,) = rig.kernels("launches.cu", "empty_kernel")
    if key == "empty_kernel_us":
        # In a stream the GPU would wait for the host, which launches more slowly than it runs.
        graph = rig.device.graph_of(kernel, _GRAPH_KERNELS)
        rig.wake(graph)
        each_us = rig.time(graph).step_s * 1e6 / _GRAPH_KERNELS
        return Measurement(each_us, {"graph_kernels": _GRAPH_KERNELS})
    round_trip = rig.device.round_trip(kernel)
    rig.wake(round_trip)
    _repeat(round_trip, rig.options.warmup_ms)
    times_ns = _repeat(round_trip, rig.options.rep_ms)
    return Measurement(statistics.median(times_ns) / 1e3, {"launches": len(times_ns)})


def _repeat(round_trip: Callable[[], None], for_ms: float) -> list[int]:
    times_ns: list[int] = []
    until = time.perf_counter_ns() + for_ms * 1e6
    while (began := time.perf_counter_ns()) < until or len(times_ns) < _LEAST_ROUND_TRIPS:
        round_trip()
        times_ns.append(time.perf_counter_ns() - began)
    return times_ns
