"""Made-up captures of ranges that declare their work."""

from support.made_up import Process, write_job
from support.timeline_rows import call, kernel, marked

import gpufl

ARCH = {
    "name": "H100",
    "mem_bw_gbps": 3000,
    "mem_latency_us": 0.4,
    "empty_kernel_us": 1.0,
    "max_achievable_tflops": {"matrix_bf16": 800, "matrix_fp32": 50},
}
GEMM = {
    "name": "gemm",
    "ns": 2_000_000,
    "flops": 1_200 * 10**9,
    "bytes": 4 * 10**8,
    "dtype": "bf16",
}
COPY = {"name": "copy", "ns": 1_000_000, "bytes": 27 * 10**8}
TINY = {"name": "tiny", "ns": 1_600, "flops": 1, "bytes": 8, "dtype": "float32"}


def process(*runs, **options):
    """Each run is a range that launches one kernel of `ns`, in 5 ns. They begin 1 s apart."""
    ranges, calls, kernels = [], [], []
    for number, run in enumerate(runs, 1):
        fields, start = dict(run), (number - 1) * 10**9
        name, ns, device = fields.pop("name"), fields.pop("ns"), fields.pop("device", 0)
        ranges.append(marked(start, start + 100, name, number, **fields))
        calls.append(call(start + 10, number, length=5))
        kernels += [kernel(start + 200, start + 200 + ns, launch=number, device=device)] * bool(ns)
    return Process(kernels, host_calls=calls, ranges=ranges, **options)


def capture_of(folder, *runs, telemetry=None, **options):
    return gpufl.open(write_job(folder / "job", process(*runs, **options), telemetry=telemetry))


def by_name(summary):
    return {"/".join(each["path"]): each for each in summary["roofline"]["ranges"]}
