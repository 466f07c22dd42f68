"""What every regime has in common: a step of work, and buffers that fit."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from gpufl.device.cuda import CudaError, Device, Event

MIB = 1 << 20

_Buffers = TypeVar("_Buffers")


class CannotRunError(Exception):
    """The reason to skip a regime."""


class Workload:
    """Its constructor raises CannotRunError, and calls on no other rank."""

    unit = "GB/s"
    is_collective = False  # every rank must take the same number of steps
    per_step: float  # of the unit's numerator
    buffer_bytes: int

    def connect(self) -> None:
        """Called once it is known that every rank can run."""

    def step(self) -> None:
        """Queues work, and should not wait for it."""
        raise NotImplementedError

    def mark(self) -> Callable[[], bool]:
        """Gives the test of whether the steps so far are done."""
        return Event().is_reached

    def check(self) -> None:
        """Raises GpuflError if the result of the last step is wrong."""


def fit(
    allocate: Callable[[int, contextlib.ExitStack], _Buffers],
    held: contextlib.ExitStack,
    most: int,
    least: int,
    free: int,
) -> tuple[int, _Buffers]:
    """Halves the size until `allocate` succeeds. Closing `held` frees what it took."""
    size = most
    while size >= least:
        # The other half is for libraries, and for whoever else uses the GPU.
        if size <= free // 2:
            with contextlib.ExitStack() as attempt:
                try:
                    buffers = allocate(size, attempt)
                except Exception as error:
                    if not _is_out_of_memory(error):
                        raise
                else:
                    held.push(attempt.pop_all())
                    return size, buffers
        size //= 2
    raise CannotRunError(
        f"There is no room for its smallest buffers, with {free // MIB:,} MiB free. Free some "
        "GPU or pinned memory."
    )


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, CudaError):
        return error.name == "CUDA_ERROR_OUT_OF_MEMORY"
    return type(error).__name__ == "OutOfMemoryError"  # PyTorch's


def allocate_until(held: contextlib.ExitStack, device: Device, size: int) -> ctypes.c_void_p:
    def free() -> None:
        with device.as_current():
            device.free(address)

    with device.as_current():
        address = device.allocate(size)
    held.callback(free)
    return address


def import_torch(for_device: Device | None) -> Any:
    """With a device, one that can use it."""
    remedy = "Install gpufl with its torch extra, or a CUDA build of PyTorch."
    try:
        import torch
    except (ImportError, OSError) as error:
        raise CannotRunError(f"PyTorch cannot be imported ({error}). {remedy}") from None
    if for_device is None:
        return torch
    if torch.version.cuda is None:
        raise CannotRunError(f"PyTorch {torch.__version__} was built without CUDA. {remedy}")
    if not torch.cuda.is_available():
        raise CannotRunError(
            f"PyTorch, built for CUDA {torch.version.cuda}, cannot use this driver. Install a "
            "build for the CUDA version that `nvidia-smi` shows."
        )
    torch.cuda.set_device(for_device.ordinal)
    return torch
