"""Memory bandwidth: the best of two ways to copy and a fill."""

from __future__ import annotations

import contextlib
import ctypes

import numpy as np

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.rig import Rig, WrongResultError, fastest
from gpufl.tools.load.workload import MIB, allocate_until, fit

_MOST_BYTES, _LEAST_BYTES = 4096 * MIB, 64 * MIB  # of the two buffers together
_LEAST_L2S = 8  # or the cache would serve much of it
_THREADS, _BYTES_PER_THREAD = 512, 16
_CHECKED_WORDS = 256
_OF_SOURCE, _OF_FILL, _BLANK = 0x9E3779B1, 0x85EBCA77, 0  # word n is n times one of these


def measure(key: str, rig: Rig) -> Measurement:
    device = rig.device
    fill_kernel, copy_kernel = rig.kernels("bandwidth.cu", "bandwidth_fill", "bandwidth_copy")

    def allocate(both: int, held: contextlib.ExitStack) -> list[ctypes.c_void_p]:
        return [allocate_until(held, device, both // 2) for _ in range(2)]

    least = max(_LEAST_L2S * rig.card.l2_bytes, _LEAST_BYTES)
    both, (source, target) = fit(allocate, rig.held, _MOST_BYTES, least, device.free_bytes())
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
        ("memcpy", lambda: device.queue_copy(target, source, size), both, _OF_SOURCE),
        ("copy kernel", copy, both, _OF_SOURCE),
        ("fill kernel", lambda: fill(target, _OF_FILL), size, _OF_FILL),
    )
    rig.wake(lambda: fill(target, _OF_FILL))
    fill(source, _OF_SOURCE)
    trials = {}
    for name, step, moved, factor in methods:
        fill(target, _BLANK)
        trials[name] = (moved / 1e9, rig.time(step))
        if not (holds(factor, 0) and holds(factor, size // 4 - _CHECKED_WORDS)):
            raise WrongResultError(f"The {name} left the wrong bytes")
    return fastest(trials, buffer_bytes=size)
