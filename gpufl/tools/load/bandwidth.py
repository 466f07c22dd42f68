"""The `bandwidth` regime: sums of arrays that are far larger than the L2 cache."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from pathlib import Path
from typing import Any

from gpufl.device.cuda import Device, compile_cubin
from gpufl.errors import GpuflError
from gpufl.tools.load.workload import MIB, CannotRunError, Workload, allocate_until, fit

_SOURCE = Path(__file__).with_name("bandwidth.cu")
_ARRAYS = 3
# Every half of the most, down to the least, is whole blocks: the kernels check no bounds.
_MOST_BYTES, _LEAST_BYTES = _ARRAYS * 2048 * MIB, _ARRAYS * 16 * MIB
_THREADS, _BYTES_PER_THREAD = 256, 16


@functools.cache
def _kernels(device: Device) -> list[Any]:
    try:
        cubin = compile_cubin(_SOURCE.read_text(), _SOURCE.name, device.architecture)
    except GpuflError as error:
        raise CannotRunError(str(error)) from None
    return device.load(cubin, "fill_random", "bandwidth_add")


class Bandwidth(Workload):
    def __init__(self, device: Device, held: contextlib.ExitStack) -> None:
        def allocate(size: int, held: contextlib.ExitStack) -> list[ctypes.c_void_p]:
            return [allocate_until(held, device, size // _ARRAYS) for _ in range(_ARRAYS)]

        fill, self._add = _kernels(device)
        least = max(_LEAST_BYTES, 4 * device.attribute("L2_CACHE_SIZE"))
        size, self._arrays = fit(allocate, held, _MOST_BYTES, least, device.free_bytes())
        self.buffer_bytes, self.per_step = size, size / 1e9
        self._device, self._blocks = device, size // (_ARRAYS * _THREADS * _BYTES_PER_THREAD)
        for operand in self._arrays[:-1]:
            device.launch(fill, self._blocks, _THREADS, operand)

    def step(self) -> None:
        self._device.launch(self._add, self._blocks, _THREADS, *self._arrays)
