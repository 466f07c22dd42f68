"""Whether PC sampling keeps every sample of a busy GPU, and whether a smaller buffer would.

The buffer is most of the host memory that sampling adds.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError
from benchmarks.workers import (
    PROGRAMS,
    Toolkit,
    Worker,
    checked,
    program,
    under_gpufl,
    whole_summary,
)

# This is the largest buffer with which a small program stays under the target for memory.
_SMALL_MIB = 160
_SMALL = f"floor of sampling, with a buffer of {_SMALL_MIB} MiB"
_OPTIONS = {c.SAMPLING: (), c.SAMPLING_LESS: ("--sampling-period", str(c.LONGER_PERIOD))}
_WORK = {
    "finetune": ("100 steps of a fine-tune", 100),
    "wide": ("3 s in kernels of 40,000 instructions in all", 30),
}


def _start(toolkit: Toolkit, name: str, **variables: str) -> Worker:
    if name == _SMALL:
        floor = toolkit.injecting("sampling_floor")
        return Worker(toolkit, FLOOR_BUFFER_MIB=str(_SMALL_MIB), **floor, **variables)
    return Worker(toolkit, under_gpufl("--pass", "pcsampling", *_OPTIONS[name]), **variables)


def _samples(name: str, worker: Worker, workload: str) -> int:
    """Run the workload, and raise MissingError unless all its samples were kept."""
    try:
        worker("run", workload, _WORK[workload][1])
        samples, overflowed = worker("floor_counts") if name == _SMALL else (0, False)
    finally:
        worker.begin("end_at_once")
        worker.close()
    if overflowed:
        raise MissingError(f"it overflowed, and kept {samples / 1e6:.1f} million")
    return int(samples) if name == _SMALL else kept_samples(worker)


def kept_samples(worker: Worker) -> int:
    """Return the samples in a worker's capture, or raise MissingError if it lost any."""
    sampling = whole_summary(worker.output)["sampling"]
    if not sampling or not sampling["total"]:
        raise MissingError("gpufl got no samples")
    if lost := sampling["lost"] + sampling["dropped"]:
        raise MissingError(f"gpufl lost {lost:,} of {sampling['total']:,} samples")
    return sampling["total"]


def measure(toolkit: Toolkit) -> Iterator[Measure]:
    wide = toolkit.scratch / "wide.so"
    with contextlib.ExitStack() as stack:
        workers = {
            (workload, name): stack.enter_context(_start(toolkit, name, BENCHMARK_WIDE=str(wide)))
            for workload in reversed(_WORK)
            for name in (*_OPTIONS, _SMALL)
        }
        for (workload, _), worker in workers.items():
            if workload == "finetune":
                worker.begin("import_for", workload)
        nvcc = [program("nvcc"), "-O2", "-std=c++17", "-shared", "-Xcompiler=-fPIC", "-arch=native"]
        checked([*nvcc, PROGRAMS / "wide.cu", "-o", wide], toolkit.scratch)
        for workload in reversed(_WORK):
            kept = Measure(f"PC samples of {_WORK[workload][0]}", "millions")
            for name in (*_OPTIONS, _SMALL):
                with kept.noting_absence(name):
                    kept.add(name, _samples(name, workers[workload, name], workload) / 1e6)
            yield kept
