"""Which benchmarks there are, and what passes between the command and its workers."""

from __future__ import annotations

from typing import Any, NamedTuple

LATENCY = "mem_latency_us"
DESCRIBE = "device"  # the request for a Card


class Options(NamedTuple):
    device: int  # CUDA's ordinal
    warmup_ms: float
    rep_ms: float
    table_bytes: int | None
    timeout_s: float


class Card(NamedTuple):
    """What CUDA says of the device."""

    name: str
    uuid: str
    capability: str  # as in "9.0"
    sms: int
    l2_bytes: int
    memory_bytes: int


class Measurement(NamedTuple):
    value: float  # in the benchmark's unit
    details: dict[str, Any]
    timed_ns: tuple[int, int] | None = None  # the wall clock around the work that gave the value
    warning: str | None = None


class Benchmark(NamedTuple):
    key: str  # in the JSON
    unit: str
    module: str  # of this package. It has measure(), and is imported only when its turn comes
    since: float = 0.0  # the first compute capability that has the type

    @property
    def is_arithmetic(self) -> bool:
        return self.module in ("vector", "matrix")

    @property
    def needs_torch(self) -> bool:
        return self.module == "matrix"


# PyTorch's come last, so that it is imported while the others run.
BENCHMARKS = {
    each.key: each
    for each in (
        Benchmark(LATENCY, "us", "latency"),
        Benchmark("mem_bw_gbps", "GB/s", "bandwidth"),
        Benchmark("pcie_h2d_gbps", "GB/s", "pcie"),
        Benchmark("pcie_d2h_gbps", "GB/s", "pcie"),
        Benchmark("vector_fp32", "TFLOP/s", "vector"),
        Benchmark("vector_fp64", "TFLOP/s", "vector"),
        Benchmark("vector_fp16", "TFLOP/s", "vector", 5.3),
        Benchmark("vector_bf16", "TFLOP/s", "vector", 8.0),
        Benchmark("empty_kernel_us", "us", "launches"),
        Benchmark("launch_latency_us", "us", "launches"),
        Benchmark("matrix_bf16", "TFLOP/s", "matrix", 8.0),
        Benchmark("matrix_fp16", "TFLOP/s", "matrix", 5.3),
        Benchmark("matrix_fp8", "TFLOP/s", "matrix", 8.9),
        Benchmark("matrix_mxfp8", "TFLOP/s", "matrix", 10.0),
        Benchmark("matrix_fp4", "TFLOP/s", "matrix", 10.0),
        Benchmark("matrix_int8", "TOP/s", "matrix", 7.5),
        Benchmark("matrix_tf32", "TFLOP/s", "matrix", 8.0),
        Benchmark("matrix_fp32", "TFLOP/s", "matrix"),
        Benchmark("matrix_fp64", "TFLOP/s", "matrix"),
    )
}
