"""The link to the host, one way at a time, from and to pinned memory."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.rig import Rig, WrongResultError
from gpufl.tools.load.workload import MIB, allocate_until, fit

_MOST_BYTES, _LEAST_BYTES = 256 * MIB, 8 * MIB
_MARK_BYTES = 1024


def measure(key: str, rig: Rig) -> Measurement:
    device = rig.device

    def allocate(size: int, held: contextlib.ExitStack) -> list[ctypes.c_void_p]:
        pinned = device.allocate_pinned(size)
        held.callback(device.free_pinned, pinned)
        return [pinned, allocate_until(held, device, size)]

    size, buffers = fit(allocate, rig.held, _MOST_BYTES, _LEAST_BYTES, device.free_bytes())
    on_host, on_device = buffers
    upload = functools.partial(device.queue_upload, on_device, on_host, size)
    download = functools.partial(device.queue_download, on_host, on_device, size)

    # A mark at the buffer's end must survive the way up and down, which also wakes the link.
    mark, end = os.urandom(_MARK_BYTES), (on_host.value or 0) + size - _MARK_BYTES
    ctypes.memmove(end, mark, _MARK_BYTES)
    upload()
    device.synchronize()
    ctypes.memset(end, 0, _MARK_BYTES)
    download()
    device.synchronize()
    if ctypes.string_at(end, _MARK_BYTES) != mark:
        raise WrongResultError("A copy to the GPU and back changed the bytes")

    step = upload if key == "pcie_h2d_gbps" else download
    rig.wake(step)
    return Measurement(size / 1e9 / rig.time(step).step_s, {"buffer_bytes": size})
