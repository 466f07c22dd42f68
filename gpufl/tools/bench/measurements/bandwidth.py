"""Measure memory bandwidth, as the best of the driver's copy, a copy kernel and a fill kernel."""

from __future__ import annotations

import contextlib
import ctypes

import numpy as np

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.measurements.harness import Harness, WrongResultError, fastest
from gpufl.tools.resources import MIB, allocate_largest, device_buffer

_MOST_BYTES, _LEAST_BYTES = 4096 * MIB, 64 * MIB  # The two buffers share this.
_LEAST_L2_MULTIPLE = 8  # With smaller buffers, the cache would serve much of the traffic.
_THREADS, _BYTES_PER_THREAD = 512, 16
_CHECKED_WORDS = 256
# The fill kernel sets word n to n times one of these factors.
_SOURCE_FACTOR, _FILL_FACTOR, _BLANK = 0x9E3779B1, 0x85EBCA77, 0


def measure(key: str, harness: Harness) -> Measurement:
    device = harness.device
    fill_kernel, copy_kernel = harness.kernels("bandwidth.cu", "bandwidth_fill", "bandwidth_copy")

    def allocate(both: int, cleanup: contextlib.ExitStack) -> list[ctypes.c_void_p]:
        return [device_buffer(device, both // 2, cleanup) for _ in range(2)]

    least = max(_LEAST_L2_MULTIPLE * harness.card["l2_bytes"], _LEAST_BYTES)
    both, (source, target) = allocate_largest(
        allocate, harness.cleanup, _MOST_BYTES, least, device.free_bytes()
    )
    size = both // 2
    blocks = size // (_THREADS * _BYTES_PER_THREAD)

    def fill(buffer: ctypes.c_void_p, factor: int) -> None:
        device.launch(fill_kernel, blocks, _THREADS, buffer, ctypes.c_uint(factor))

    def holds(factor: int, first_word: int) -> bool:
        words = np.arange(first_word, first_word + _CHECKED_WORDS, dtype=np.uint32)
        expected = (words * np.uint32(factor)).tobytes()
        return device.read(target, len(expected), 4 * first_word) == expected

    def copy() -> None:
        device.launch(copy_kernel, blocks, _THREADS, target, source)

    # A copy moves each byte twice: it reads it and writes it.
    methods = (
        ("memcpy", lambda: device.queue_copy(target, source, size), both, _SOURCE_FACTOR),
        ("copy kernel", copy, both, _SOURCE_FACTOR),
        ("fill kernel", lambda: fill(target, _FILL_FACTOR), size, _FILL_FACTOR),
    )
    harness.raise_clocks(lambda: fill(target, _FILL_FACTOR))
    fill(source, _SOURCE_FACTOR)
    trials = {}
    for name, step, moved, factor in methods:
        fill(target, _BLANK)
        trials[name] = (moved / 1e9, harness.time(step))
        if not (holds(factor, 0) and holds(factor, size // 4 - _CHECKED_WORDS)):
            raise WrongResultError(f"The {name} left the wrong bytes")
    return fastest(trials, {"buffer_bytes": size})
