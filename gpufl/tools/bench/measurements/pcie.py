"""Measure the link to the host in one direction, with copies from or to pinned memory."""

from __future__ import annotations

import ctypes
import functools
import os

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.measurements.harness import Harness, WrongResultError
from gpufl.tools.resources import MIB, allocate_largest, transfer_buffers

_MOST_BYTES, _LEAST_BYTES = 256 * MIB, 8 * MIB
_MARK_BYTES = 1024


def measure(key: str, harness: Harness) -> Measurement:
    device = harness.device
    allocate = functools.partial(transfer_buffers, device)
    size, buffers = allocate_largest(
        allocate, harness.cleanup, _MOST_BYTES, _LEAST_BYTES, device.free_bytes()
    )
    on_host, on_device = buffers
    upload = functools.partial(device.queue_upload, on_device, on_host, size)
    download = functools.partial(device.queue_download, on_host, on_device, size)

    # Random bytes at the buffer's end must survive an upload and a download, which also wake the
    # link.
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
    harness.raise_clocks(step)
    return Measurement(size / 1e9 / harness.time(step).step_s, {"buffer_bytes": size})
