"""worker.py SOCKET: runs the functions below for the benchmark, until it hangs up."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import sys
import time
import traceback
from multiprocessing.connection import Client
from pathlib import Path
from typing import TYPE_CHECKING, Any

import workloads

if TYPE_CHECKING:
    import torch

_ALL_CORES = os.sched_getaffinity(0)
_entered = contextlib.ExitStack()
_children: list[int] = []
_torch_profiler: torch.profiler.profile | None = None


def import_torch() -> None:
    """Import PyTorch and what an optimizer would import later, without making a CUDA context."""
    importlib.import_module("torch._dynamo")


def import_for(workload: str) -> None:
    import_torch()
    if model := {"finetune": "llama", "training": "llama", "decode": "qwen2"}.get(workload):
        importlib.import_module(f"transformers.models.{model}.modeling_{model}")
        importlib.import_module("transformers.models.auto.modeling_auto")


def fork(address: str, unset: list[str]) -> None:
    """Make a copy of this process, which lacks the variables named and serves at `address`."""
    if child := os.fork():
        _children.append(child)
        return
    _children.clear()
    for name in unset:
        os.environ.pop(name, None)
    _serve(address)
    sys.exit()


def await_forks() -> None:
    while _children:
        os.waitpid(_children.pop(), 0)


def end_at_once() -> None:
    """End the process without Python's finalization, which takes long after PyTorch's import."""
    os._exit(0)


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)


def run(workload: str, count: int) -> float:
    """Run a workload, and return the seconds that each unit took."""
    began = time.perf_counter()
    getattr(workloads, workload)(count)
    return (time.perf_counter() - began) / count


def run_beside_reference(workload: str, count: int, slices: int) -> list[tuple[float, float]]:
    """Return the seconds of a unit in each slice, and of host code that runs right after it."""
    return [(run(workload, count), run("host_operators", 100)) for _ in range(slices)]


def place(cores: list[int]) -> None:
    """Put this thread on the first core and PyTorch's backward thread on the second.

    With no cores, both are free again. A profiler's own threads always are.
    """
    os.sched_setaffinity(0, cores[:1] or _ALL_CORES)
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread may have ended.
            if name.read_text().startswith("pt_autograd"):
                os.sched_setaffinity(int(name.parent.name), cores[1:] or _ALL_CORES)


def sampler_share(workload: str, count: int) -> float:
    """Run a workload, and return the share of a core that gpufl's sampler took meanwhile."""
    names = Path("/proc/self/task").glob("*/comm")
    [times] = [each.with_name("schedstat") for each in names if "gpufl-sampler" in each.read_text()]
    before_ns, seconds = int(times.read_text().split()[0]), run(workload, count) * count
    return (int(times.read_text().split()[0]) - before_ns) / 1e9 / seconds


def step_ends(workload: str, seconds: float) -> list[int]:
    """Run single steps for a while, and return the wall-clock time at which each ended."""
    ends = [time.time_ns()]
    while ends[-1] - ends[0] < seconds * 1e9:
        getattr(workloads, workload)(1)
        ends.append(time.time_ns())
    return ends


def enter_gpufl(options: dict[str, Any]) -> None:
    import gpufl

    _entered.enter_context(gpufl.capture(**options))


def enter_torch_profiler(trace: str | None = None, options: dict[str, bool] | None = None) -> None:
    import torch

    global _torch_profiler
    # It is cheapest without the CPU's activity, but stacks and shapes need that.
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, kinds.CUDA] if options else [kinds.CUDA]
    _torch_profiler = profiler = torch.profiler.profile(activities=activities, **options or {})
    if trace:
        _entered.callback(profiler.export_chrome_trace, trace)
    _entered.enter_context(profiler)


def export_torch_profiler(trace: str) -> None:
    assert _torch_profiler
    _torch_profiler.export_chrome_trace(trace)


def torch_profiler_kernels() -> int:
    """Return how many kernels torch.profiler got, once it has been left."""
    import torch

    assert _torch_profiler
    return sum(
        event.device_type() == torch.autograd.DeviceType.CUDA
        and not event.name().startswith(("Memcpy", "Memset"))
        for event in _torch_profiler.profiler.kineto_results.events()
    )


def record_memory_history() -> None:
    import torch

    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)


def tensors_of(workload: str) -> int:
    """Run one unit of a workload, and return how many tensors it allocated."""
    import torch

    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    run(workload, 1)
    return int(torch.cuda.memory_stats()["allocation.all.allocated"] - before)


def import_proton() -> None:
    import_torch()
    importlib.import_module("triton.profiler")


def enter_proton(output: str, context: str) -> None:
    from triton import profiler

    profiler.start(output, context=context)
    _entered.callback(profiler.finalize)


def leave() -> float:
    """End the profile that was entered, and return the seconds that this took."""
    began = time.perf_counter()
    _entered.close()
    return time.perf_counter() - began


def floor_counts() -> list[int]:
    counts = (ctypes.c_long * 2)()
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).floor_counts(counts)
    return list(counts)


def resident_mib() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _serve(address: str) -> None:
    with Client(address) as link, contextlib.suppress(EOFError):
        while True:
            name, arguments = link.recv()
            try:
                link.send((globals()[name](*arguments), None))
            except Exception:
                link.send((None, traceback.format_exc()))


if __name__ == "__main__":
    _serve(sys.argv[1])
    await_forks()
