"""The workload of each regime: the buffers that it allocates, and one step of its work."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from gpufl.device.cuda import CudaError, Device, Event, Kernel, compile_cubin, device_count
from gpufl.errors import GpuflError
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.resources import (
    MIB,
    CannotRunError,
    allocate_largest,
    device_buffer,
    import_torch,
    transfer_buffers,
)

if TYPE_CHECKING:
    import torch


class Workload:
    """The work of one regime on one rank.

    A constructor allocates the buffers, or raises CannotRunError. It must not wait for another
    rank, which may have found that it cannot run the regime.
    """

    unit = "GB/s"
    is_collective = False  # If it is, every rank must take the same number of steps.
    per_step: float  # One step does this many GB or TFLOP, according to the unit.
    buffer_bytes: int

    def connect(self) -> None:
        """Connect to the other ranks, once it is known that all of them can run the regime."""

    def step(self) -> None:
        """Queue one step of work, without waiting for it."""
        raise NotImplementedError

    def mark(self) -> Callable[[], bool]:
        """Return a function that tells whether the steps queued so far have finished."""
        return Event().is_reached

    def check(self) -> None:
        """Raise GpuflError if the result of the last step is wrong."""


class Tensor(Workload):
    """Multiplies large half-precision matrices on the tensor cores."""

    unit = "TFLOP/s"
    _BYTES_PER_CELL = 3 * 2  # There are two operands and a result, each in fp16.
    _MOST_SIDE, _LEAST_SIDE, _TILE = 8192, 1024, 256

    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        if device.attribute("COMPUTE_CAPABILITY_MAJOR") < 7:
            raise CannotRunError("This GPU has no tensor cores.")
        self._torch = import_torch(device)
        self._place = f"cuda:{device.ordinal}"
        self._matrices: list[torch.Tensor] = []
        # The traceback of a failed attempt can keep its matrices alive past that attempt's cleanup.
        cleanup.callback(self._torch.cuda.empty_cache)
        most, least = (self._BYTES_PER_CELL * n**2 for n in (self._MOST_SIDE, self._LEAST_SIDE))
        try:
            _, side = allocate_largest(self._allocate, cleanup, most, least, device.free_bytes())
        except RuntimeError as error:  # This build of PyTorch may have no kernels for this GPU.
            first_line = str(error).partition("\n")[0]
            raise CannotRunError(f"PyTorch cannot multiply on this GPU: {first_line}") from None
        self.buffer_bytes, self.per_step = self._BYTES_PER_CELL * side**2, 2 * side**3 / 1e12

    def _allocate(self, size: int, cleanup: ExitStack) -> int:
        torch = self._torch
        side = math.isqrt(size // self._BYTES_PER_CELL) // self._TILE * self._TILE
        cleanup.callback(torch.cuda.empty_cache)
        cleanup.callback(self._matrices.clear)
        for _ in range(3):
            self._matrices.append(torch.randn(side, side, dtype=torch.float16, device=self._place))
        self.step()  # cuBLAS allocates its workspace at the first product, and that must fit too.
        return side

    def step(self) -> None:
        # The result is never fed back, since operands that decay to zero draw far less power.
        left, right, result = self._matrices
        self._torch.mm(left, right.t(), out=result)


class Bandwidth(Workload):
    """Adds two arrays into a third. All are far larger than the L2 cache."""

    _ARRAYS = 3
    # The kernels check no bounds. Every halving from the most to the least gives whole blocks.
    _MOST_BYTES, _LEAST_BYTES = _ARRAYS * 2048 * MIB, _ARRAYS * 16 * MIB
    _THREADS, _BYTES_PER_THREAD = 256, 16

    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        def allocate(size: int, cleanup: ExitStack) -> list[ctypes.c_void_p]:
            each = size // self._ARRAYS
            return [device_buffer(device, each, cleanup) for _ in range(self._ARRAYS)]

        fill, self._add = _bandwidth_kernels(device)
        least = max(self._LEAST_BYTES, 4 * device.attribute("L2_CACHE_SIZE"))
        size, self._arrays = allocate_largest(
            allocate, cleanup, self._MOST_BYTES, least, device.free_bytes()
        )
        self._device, self.buffer_bytes, self.per_step = device, size, size / 1e9
        self._blocks = size // (self._ARRAYS * self._THREADS * self._BYTES_PER_THREAD)
        for operand in self._arrays[:-1]:
            device.launch(fill, self._blocks, self._THREADS, operand)

    def step(self) -> None:
        self._device.launch(self._add, self._blocks, self._THREADS, *self._arrays)


@functools.cache
def _bandwidth_kernels(device: Device) -> list[Kernel]:
    source = Path(__file__).with_name("bandwidth.cu")
    try:
        cubin = compile_cubin(source.read_text(), source.name, device.capability)
    except GpuflError as error:
        raise CannotRunError(str(error)) from None
    return device.load(cubin, "fill_random", "bandwidth_add")


class Pcie(Workload):
    """Copies a buffer from pinned host memory to the GPU and back."""

    # Without GPM, NVML counts PCIe traffic over 20 ms. Both directions must fall into that window.
    _MOST_BYTES = 64 * MIB

    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        allocate = functools.partial(transfer_buffers, device)
        size, (self._pinned, self._on_device) = allocate_largest(
            allocate, cleanup, self._MOST_BYTES, MIB, device.free_bytes()
        )
        self._device, self.buffer_bytes, self.per_step = device, size, 2 * size / 1e9

    def step(self) -> None:
        self._device.queue_upload(self._on_device, self._pinned, self.buffer_bytes)
        self._device.queue_download(self._pinned, self._on_device, self.buffer_bytes)


class Nvlink(Workload):
    """Copies a buffer to another GPU over NVLink and back."""

    _MOST_BYTES = 1024 * MIB

    def __init__(self, device: Device, cleanup: ExitStack) -> None:
        def allocate(size: int, cleanup: ExitStack) -> list[ctypes.c_void_p]:
            return [device_buffer(end, size, cleanup) for end in (device, peer)]

        ordinal = _nvlink_peer(device)
        try:
            peer = Device(ordinal)
            cleanup.callback(peer.release)
            # Without peer access CUDA would still copy, but through the host.
            peer.enable_access(device)
            free = peer.free_bytes()
            device.make_current()
            device.enable_access(peer)
        except CudaError as error:  # Another process may hold the peer in exclusive mode.
            device.make_current()
            raise CannotRunError(f"Its peer, device {ordinal}, cannot be used: {error}") from None
        size, (self._near, self._far) = allocate_largest(
            allocate, cleanup, self._MOST_BYTES, MIB, min(free, device.free_bytes())
        )
        self._device, self._peer = device, peer
        self.buffer_bytes, self.per_step = size, 2 * size / 1e9

    def step(self) -> None:
        self._device.queue_copy_to(self._peer, self._far, self._near, self.buffer_bytes)
        self._peer.queue_copy_to(self._device, self._near, self._far, self.buffer_bytes)


def _nvlink_peer(device: Device) -> int:
    """Return the next ordinal that NVLink reaches, so that a node's ranks pick different peers."""
    if (count := device_count()) < 2:
        raise CannotRunError("It needs two GPUs, and CUDA shows one.")
    others = ((device.ordinal + step) % count for step in range(1, count))
    if not (reachable := list(filter(device.can_access, others))):
        raise CannotRunError(f"Device {device.ordinal} has no peer access to another GPU.")
    if not (linked := list(filter(device.has_nvlink_to, reachable))):
        raise CannotRunError(f"No NVLink joins device {device.ordinal} to another GPU.")
    return linked[0]


class Allreduce(Workload):
    """Sums a buffer over all ranks: on `device` with NCCL or, given none, on the CPU with gloo."""

    is_collective = True
    _MOST_NCCL_BYTES, _MOST_GLOO_BYTES, _ROW_BYTES = 256 * MIB, 16 * MIB, MIB
    # Whole numbers this small add up exactly in float32, in any order, over 30,000 ranks.
    _VALUES = 256

    def __init__(self, ranks: Ranks, device: Device | None, cleanup: ExitStack) -> None:
        self._torch, self._ranks, self._device = import_torch(device), ranks, device
        self._backend = "nccl" if device else "gloo"
        self._place = f"cuda:{device.ordinal}" if device else "cpu"
        if not getattr(self._torch.distributed, f"is_{self._backend}_available")():
            raise CannotRunError(f"This PyTorch has no {self._backend}. Change --backend.")
        self._tensors: dict[str, torch.Tensor] = {}
        most = self._MOST_NCCL_BYTES if device else self._MOST_GLOO_BYTES
        free = device.free_bytes() if device else psutil.virtual_memory().available
        self.buffer_bytes, _ = allocate_largest(
            self._allocate, cleanup, most, self._ROW_BYTES, free
        )

    def _allocate(self, size: int, cleanup: ExitStack) -> None:
        torch, tensors, columns = self._torch, self._tensors, self._ROW_BYTES // 4
        if self._device:
            cleanup.callback(torch.cuda.empty_cache)
        cleanup.callback(tensors.clear)
        # The numbers are drawn on the CPU, where one seed gives every rank the same ones.
        seeded = torch.Generator().manual_seed(0)
        shared = torch.randint(self._VALUES, (columns,), generator=seeded).float()
        offsets = [rank % self._VALUES for rank in range(self._ranks.size)]
        tensors["operand"] = (shared + offsets[self._ranks.rank]).to(self._place)
        tensors["expected"] = (shared * len(offsets) + sum(offsets)).to(self._place)
        shape = (size // self._ROW_BYTES, columns)
        tensors["rows"] = torch.empty(shape, dtype=torch.float32, device=self._place)

    def connect(self) -> None:
        self.buffer_bytes = min(self._ranks.all_gather(self.buffer_bytes))
        self.per_step = self.buffer_bytes / 1e9
        self._tensors["rows"] = self._tensors["rows"][: self.buffer_bytes // self._ROW_BYTES]
        self._ranks.open_process_group(self._backend)

    def step(self) -> None:
        # The buffer is refilled, since values that are summed in place again and again overflow.
        self._tensors["rows"].copy_(self._tensors["operand"])
        self._torch.distributed.all_reduce(self._tensors["rows"])

    def mark(self) -> Callable[[], bool]:
        # With gloo, all_reduce() returns only when it has finished.
        return super().mark() if self._device else lambda: True

    def check(self) -> None:
        rows, expected = self._tensors["rows"], self._tensors["expected"]
        # Comparing every value would take memory that may not be free.
        if not (rows.amin(0).equal(expected) and rows.amax(0).equal(expected)):
            raise GpuflError(
                "The all-reduce gave wrong sums. Check the interconnect, and the GPUs' memory."
            )


SINGLE_RANK_WORKLOADS: dict[str, Callable[[Device, ExitStack], Workload]] = {
    "tensor": Tensor,
    "bandwidth": Bandwidth,
    "pcie": Pcie,
    "nvlink": Nvlink,
}
