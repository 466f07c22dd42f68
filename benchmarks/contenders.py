"""The profilers that are compared, each as a way to start a worker and to time it.

A "floor" is the least that any CUPTI tool can do: it asks for the records, and only counts them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import MissingError
from benchmarks.workers import (
    Toolkit,
    Worker,
    count_launches,
    count_nsys_kernels,
    under_gpufl,
    under_ncu,
    under_nsys,
)

BARE = "no profiler"
FLOOR, FLOOR_NO_CALLS = "floor", "floor, no calls"
FLOOR_SMALL = "floor, gpufl's buffer size"
FLOOR_CALLBACKS = "floor, calls by callbacks"
REPLAYS = "gpufl --graphs replays"
CAPTURE = "in capture()"
GPUFL, GPUFL_NO_CALLS = "gpufl", "gpufl --no-stacks --no-host-calls"
GPUFL_NO_STACKS, GPUFL_OPS = "gpufl --no-stacks", "gpufl --ops"
NSYS, TORCH_PROFILER, PROTON = "Nsight Systems", "torch.profiler", "Proton"
TORCH_STACKS, TORCH_SHAPES = "torch.profiler with stacks", "torch.profiler with stacks and shapes"
PROTON_PYTHON = "Proton with Python's context"
NCU = "Nsight Compute"
SAMPLING, SAMPLING_FLOOR = "gpufl --pass pcsampling", "floor of sampling"
LONGER_PERIOD = 16
SAMPLING_LESS = f"{SAMPLING} --sampling-period {LONGER_PERIOD}"
SASS, COUNTING_FLOOR = "gpufl --pass sass", "floor of counting"
COUNTERS = "gpufl --pass counters"
MEMORY = "gpufl --pass memory"
TORCH_HISTORY, GPUFL_AND_HISTORY = "PyTorch's memory history", "gpufl and PyTorch's memory history"


def _nothing(worker: Worker) -> None:
    pass


class Slice(NamedTuple):
    """A short turn at one workload."""

    workload: str
    lead_in: int  # These units run first and are not timed, since the process has been asleep.
    units: int
    cores: list[int]


def _plain_slice(worker: Worker, work: Slice) -> float:
    worker("place", work.cores)
    worker("run", work.workload, work.lead_in)
    seconds = float(worker("run", work.workload, work.units))
    worker("place", [])
    return seconds


class Contender(NamedTuple):
    start: Callable[[Toolkit], Worker] = Worker
    enter: Callable[[Worker], None] = _nothing  # This is called before the first use of the GPU.
    prepare: Callable[[Worker], None] = _nothing  # This is called once the worker is warm.
    time_slice: Callable[[Worker, Slice], float] = _plain_slice
    save: Callable[[Worker], None] = _nothing  # This writes what the profiler holds in memory.
    # One of these counts the kernels that it got: before its process ends, or afterwards.
    count_inside: Callable[[Worker], int] | None = None
    count_stored: Callable[[Path], int | None] | None = None


def _start_for_torch_profiler(toolkit: Toolkit) -> Worker:
    # By default it stops recording once it holds 128 MB.
    settings = toolkit.scratch / "kineto.conf"
    if not settings.exists():
        settings.write_text("ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=2000\n")
    return Worker(toolkit, KINETO_CONFIG=str(settings))


def _torch_profiler_by_slice(**options: bool) -> Contender:
    """With stacks it holds every Python call, so it runs for one slice at a time."""

    def time_slice(worker: Worker, work: Slice) -> float:
        worker("enter_torch_profiler", None, options)
        seconds = _plain_slice(worker, work)
        worker("leave")
        return seconds

    return Contender(time_slice=time_slice)


def _proton(context: str) -> Contender:
    return Contender(
        enter=lambda worker: worker("import_proton"),
        prepare=lambda worker: worker("enter_proton", str(worker.output), context),
    )


def _floor(calls: str = "records", buffer_kib: int = 8192) -> Contender:
    def count(worker: Worker) -> int:
        kernels, got_calls = worker("floor_counts")
        if bool(got_calls) != bool(calls):
            raise MissingError(f"it got {got_calls:,} calls")
        return int(kernels)

    settings = {"FLOOR_CALLS": calls, "FLOOR_BUFFER_KIB": str(buffer_kib)}
    return Contender(
        lambda kit: Worker(kit, (), **kit.injecting("floor"), **settings), count_inside=count
    )


def _enter_capture(worker: Worker) -> None:
    worker("enter_gpufl", {"output": str(worker.output)})


def _finish_measuring(worker: Worker) -> None:
    """Run steps until all sets of metrics are taken, and wait until the counters are released."""
    for workload in ("launch_bound", "gemm_bound"):
        worker("run", workload, 20)
    time.sleep(1.5)


def _record_history(worker: Worker) -> None:
    worker("record_memory_history")


def _launched(*options: str) -> Contender:
    return Contender(lambda kit: Worker(kit, under_gpufl(*options)), count_stored=count_launches)


CONTENDERS = {
    BARE: Contender(),
    FLOOR: _floor(),
    FLOOR_SMALL: _floor(buffer_kib=256),  # The recorder's buffers have this size.
    FLOOR_NO_CALLS: _floor(calls=""),
    FLOOR_CALLBACKS: _floor(calls="callbacks"),
    REPLAYS: _launched("--graphs", "replays"),
    GPUFL: _launched(),
    GPUFL_NO_CALLS: _launched("--no-stacks", "--no-host-calls"),
    GPUFL_NO_STACKS: _launched("--no-stacks"),
    GPUFL_OPS: _launched("--ops"),
    NSYS: Contender(lambda kit: Worker(kit, under_nsys()), count_stored=count_nsys_kernels),
    TORCH_PROFILER: Contender(
        _start_for_torch_profiler,
        enter=lambda worker: worker("enter_torch_profiler"),
        save=lambda worker: worker("export_torch_profiler", f"{worker.output}.json"),
        count_inside=lambda worker: int(worker("torch_profiler_kernels")),
    ),
    TORCH_STACKS: _torch_profiler_by_slice(with_stack=True),
    TORCH_SHAPES: _torch_profiler_by_slice(with_stack=True, record_shapes=True),
    PROTON: _proton("shadow"),
    PROTON_PYTHON: _proton("python"),
    SAMPLING: _launched("--pass", "pcsampling"),
    COUNTING_FLOOR: Contender(lambda kit: Worker(kit, (), **kit.injecting("counting_floor"))),
    SASS: _launched("--pass", "sass", "--no-memory-metrics"),
    COUNTERS: _launched("--pass", "counters")._replace(prepare=_finish_measuring),
    MEMORY: _launched("--pass", "memory"),
    TORCH_HISTORY: Contender(prepare=_record_history),
    GPUFL_AND_HISTORY: _launched()._replace(prepare=_record_history),
    NCU: Contender(lambda kit: Worker(kit, under_ncu())),
    CAPTURE: Contender(prepare=_enter_capture, count_stored=count_launches),
}
