"""Get the GPU memory and the PyTorch that the workloads of load and bench need."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

from gpufl.device.cuda import CudaError, Device

MIB = 1 << 20

_Buffers = TypeVar("_Buffers")


class CannotRunError(Exception):
    """This machine lacks something that a workload needs, so the workload is skipped."""


def allocate_largest(
    allocate: Callable[[int, contextlib.ExitStack], _Buffers],
    cleanup: contextlib.ExitStack,
    most_bytes: int,
    least_bytes: int,
    free_bytes: int,
) -> tuple[int, _Buffers]:
    """Halve the size, from `most_bytes`, until `allocate` succeeds. Return the size and buffers.

    `allocate` registers the freeing of each buffer on the stack that it is given, so a failed
    attempt leaks nothing. The buffers of the successful attempt are freed when `cleanup` closes.
    """
    size = most_bytes
    while size >= least_bytes:
        # Half of the free memory is left for libraries, and for whoever else uses the GPU.
        if size <= free_bytes // 2:
            with contextlib.ExitStack() as attempt:
                try:
                    buffers = allocate(size, attempt)
                except Exception as error:
                    if not _is_out_of_memory(error):
                        raise
                else:
                    cleanup.push(attempt.pop_all())
                    return size, buffers
        size //= 2
    raise CannotRunError(
        f"There is no room for its smallest buffers, with {free_bytes // MIB:,} MiB free. Free "
        "some GPU or pinned memory."
    )


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, CudaError):
        return error.name == "CUDA_ERROR_OUT_OF_MEMORY"
    # PyTorch's class is matched by name, since PyTorch may not be installed.
    return type(error).__name__ == "OutOfMemoryError"


def device_buffer(device: Device, size: int, cleanup: contextlib.ExitStack) -> ctypes.c_void_p:
    """Allocate memory on `device`, which need not be current, until `cleanup` closes."""

    def free() -> None:
        with device.as_current():
            device.free(address)

    with device.as_current():
        address = device.allocate(size)
    cleanup.callback(free)
    return address


def transfer_buffers(
    device: Device, size: int, cleanup: contextlib.ExitStack
) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
    """Allocate pinned host memory and device memory of the same size, until `cleanup` closes."""
    pinned = device.allocate_pinned(size)
    cleanup.callback(device.free_pinned, pinned)
    return pinned, device_buffer(device, size, cleanup)


def import_torch(device: Device | None = None) -> ModuleType:
    """Import PyTorch. Given a device, check that PyTorch can use it and make it the current one."""
    remedy = "Install gpufl with its torch extra, or a CUDA build of PyTorch."
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        raise CannotRunError(f"PyTorch cannot be imported ({error}). {remedy}") from None
    if device is None:
        return torch
    if torch.version.cuda is None:
        raise CannotRunError(f"PyTorch {torch.__version__} was built without CUDA. {remedy}")
    if not torch.cuda.is_available():
        raise CannotRunError(
            f"PyTorch, built for CUDA {torch.version.cuda}, cannot use this driver. Install a "
            "build for the CUDA version that `nvidia-smi` shows."
        )
    torch.cuda.set_device(device.ordinal)
    return torch
