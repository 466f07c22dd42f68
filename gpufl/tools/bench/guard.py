"""Finds the device in NVML, and tells whether someone else is using it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import pynvml

from gpufl.device import identity
from gpufl.device.identity import Gpu
from gpufl.device.sampler import Sampler
from gpufl.errors import GpuflError

_IDLE_PERCENT = 5
# Utilization is a mean over up to a second, so it outlasts a job that has just ended.
_SETTLING_S, _LOOK_EVERY_S = 2.5, 0.1


class Use(NamedTuple):
    busy: str | None  # the sign that it is
    doubt: str | None  # what NVML cannot tell


def find_gpu(ordinal: int) -> Gpu:
    for gpu in identity.cuda_gpus(identity.machine_gpus()):
        if gpu.cuda_device == ordinal and not gpu.guessed:
            return gpu
    raise GpuflError(f"NVML lists no GPU with the UUID of CUDA's device {ordinal}.")


def use_of(gpu: Gpu, on_tick: Callable[[], None]) -> Use:
    """To be asked before any worker has a context, which would count as a process."""
    sampler, deadline = Sampler([gpu], ["utilization"]), time.monotonic() + _SETTLING_S
    while True:
        is_last = time.monotonic() >= deadline
        use = _look(gpu, sampler)
        if is_last or not use.busy:
            return use
        on_tick()
        time.sleep(_LOOK_EVERY_S)


def _look(gpu: Gpu, sampler: Sampler) -> Use:
    (reading,) = sampler.read()
    utilization = reading.values["utilization"]
    pids = None if reading.error else _compute_pids(gpu)  # a GPU that hangs would hold this call
    signs = []
    if utilization is not None and utilization > _IDLE_PERCENT:
        signs.append(f"its utilization is {utilization:.0f}%")
    if pids:
        others = f" and {len(pids) - 1} more are" if pids[1:] else " is"
        signs.append(f"process {pids[0]}{others} computing on it")
    parts = (("utilization", utilization), ("processes", pids))
    unknown = " or ".join(name for name, found in parts if found is None)
    doubt = f"NVML does not give this GPU's {unknown}." if unknown else None
    return Use(", and ".join(signs) or None, doubt)


def _compute_pids(gpu: Gpu) -> list[int] | None:
    """Not those that only draw, or no GPU with a display could be measured."""
    try:
        return [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)]
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None
