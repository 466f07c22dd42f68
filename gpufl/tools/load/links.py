"""The `pcie` and `nvlink` regimes: a buffer copied there and back."""

from __future__ import annotations

import contextlib
import ctypes

from gpufl.device.cuda import CudaError, Device, device_count
from gpufl.tools.load.workload import MIB, CannotRunError, Workload, allocate_until, fit

# Small enough that both directions fall into the 20 ms over which NVML counts without GPM.
_PCIE_BYTES = 64 * MIB
_NVLINK_BYTES = 1024 * MIB
_LEAST_BYTES = MIB


class Pcie(Workload):
    def __init__(self, device: Device, held: contextlib.ExitStack) -> None:
        def allocate(size: int, held: contextlib.ExitStack) -> tuple[ctypes.c_void_p, ...]:
            pinned = device.allocate_pinned(size)
            held.callback(device.free_pinned, pinned)
            return pinned, allocate_until(held, device, size)

        size, buffers = fit(allocate, held, _PCIE_BYTES, _LEAST_BYTES, device.free_bytes())
        self._device, (self._pinned, self._on_device) = device, buffers
        self.buffer_bytes, self.per_step = size, 2 * size / 1e9

    def step(self) -> None:
        self._device.queue_upload(self._on_device, self._pinned, self.buffer_bytes)
        self._device.queue_download(self._pinned, self._on_device, self.buffer_bytes)


class Nvlink(Workload):
    def __init__(self, device: Device, held: contextlib.ExitStack) -> None:
        def allocate(size: int, held: contextlib.ExitStack) -> list[ctypes.c_void_p]:
            return [allocate_until(held, end, size) for end in (device, peer)]

        ordinal = _linked_peer(device)
        try:
            peer = Device(ordinal)
            held.callback(peer.release)
            # Without access, CUDA would still copy, by way of the host.
            peer.enable_access(device)
            free = peer.free_bytes()
            device.make_current()
            device.enable_access(peer)
        except CudaError as error:  # as when another process has it in exclusive mode
            device.make_current()
            raise CannotRunError(f"Its peer, device {ordinal}, cannot be used: {error}") from None
        free = min(free, device.free_bytes())
        size, (self._near, self._far) = fit(allocate, held, _NVLINK_BYTES, _LEAST_BYTES, free)
        self._device, self._peer = device, peer
        self.buffer_bytes, self.per_step = size, 2 * size / 1e9

    def step(self) -> None:
        self._device.queue_copy_to(self._peer, self._far, self._near, self.buffer_bytes)
        self._peer.queue_copy_to(self._device, self._near, self._far, self.buffer_bytes)


def _linked_peer(device: Device) -> int:
    """The next in order, so that the ranks of a node do not all choose the same."""
    if (count := device_count()) < 2:
        raise CannotRunError("It needs two GPUs, and CUDA shows one.")
    others = ((device.ordinal + step) % count for step in range(1, count))
    if not (reachable := list(filter(device.can_access, others))):
        raise CannotRunError(f"Device {device.ordinal} has no peer access to another GPU.")
    if not (linked := list(filter(device.has_nvlink_to, reachable))):
        raise CannotRunError(f"No NVLink joins device {device.ordinal} to another GPU.")
    return linked[0]
