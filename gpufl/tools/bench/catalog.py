"""The list of benchmarks, and the messages between the command and its worker processes."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

LATENCY = "mem_latency_us"
DESCRIBE = "device"  # A worker answers this request with a Card.


class Settings(NamedTuple):
    device: int  # This is a CUDA ordinal.
    warmup_ms: float
    rep_ms: float
    table_bytes: int | None
    timeout_s: float


class Card(TypedDict):
    """CUDA's description of the device."""

    name: str
    uuid: str
    capability: str  # This is a compute capability, such as "9.0".
    sms: int
    l2_bytes: int
    memory_bytes: int


class LatencyPoint(TypedDict):
    """The latency of one load from a table of a given size."""

    table_bytes: int
    cycles: float
    ns: float
    clock_mhz: int


class Details(TypedDict, total=False):
    """How a value was measured. Each benchmark gives only some of these keys."""

    # A benchmark of several trials gives the name of the best, and the rate of each.
    best: str
    tried: dict[str, float]
    buffer_bytes: int
    torch: str  # This is PyTorch's version.
    graph_kernels: int
    launches: int
    # The latency gives the point of its largest table, and the sweep over all sizes.
    table_bytes: int
    cycles: float
    ns: float
    clock_mhz: int
    is_dram: bool
    levels: dict[str, LatencyPoint]  # The keys are L1, L2 and DRAM.
    sweep: list[LatencyPoint]


class Measurement(NamedTuple):
    value: float  # This is in the benchmark's unit.
    details: Details
    timed_ns: tuple[int, int] | None = None  # The timed work began and ended at these Unix times.
    warning: str | None = None


class Answer(TypedDict, total=False):
    """One line of JSON from a worker. An empty one says that the worker is ready."""

    card: Card
    measured: Measurement
    skipped: str
    failed: str
    context_is_usable: bool  # After a failure, this says whether the worker can be used again.


class Benchmark(NamedTuple):
    key: str  # The arch file has its result under this key.
    unit: str
    module: str  # This module of measurements/ is imported only when its turn comes.
    since: float = 0.0  # This is the first compute capability that has the data type.

    @property
    def is_arithmetic(self) -> bool:
        return self.module in ("vector", "matrix")

    @property
    def needs_torch(self) -> bool:
        return self.module == "matrix"


# Those that need PyTorch come last, so that a second worker imports it while the others run.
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
