"""Measure the rate of the CUDA cores, with chains of fused multiply-adds held in registers."""

from __future__ import annotations

import ctypes

import numpy as np
from numpy.typing import NDArray

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.measurements.harness import Harness, WrongResultError

_THREADS = 256
_CHAINS, _STEPS = 8, 1 << 15  # vector.cu has as many chains, and unrolls 64 steps.
_BFLOAT16 = np.uint16  # NumPy has no bfloat16, so this holds the upper half of a float32.
# Each benchmark has a type, and the number of such values that one instruction takes.
_TYPES: dict[str, tuple[type[np.number], int]] = {
    "vector_fp64": (np.float64, 1),
    "vector_fp32": (np.float32, 1),
    "vector_fp16": (np.float16, 2),
    "vector_bf16": (_BFLOAT16, 2),
}


def _encode(values: NDArray[np.float64], dtype: type[np.number]) -> NDArray[np.number]:
    if dtype is _BFLOAT16:
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(dtype)
    return values.astype(dtype)


def _decode(data: bytes, dtype: type[np.number]) -> NDArray[np.number]:
    values = np.frombuffer(data, dtype)
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype is _BFLOAT16 else values


def measure(key: str, harness: Harness) -> Measurement:
    device, (dtype, lanes) = harness.device, _TYPES[key]
    (kernel,) = harness.kernels("vector.cu", "multiply_adds", define=key)
    blocks = harness.card["sms"] * (device.attribute("MAX_THREADS_PER_MULTIPROCESSOR") // _THREADS)

    random, width = np.random.default_rng(0), _THREADS * lanes
    rows = [random.uniform(-1.9, -1.8, (1, width)), random.uniform(-1, 1, (_CHAINS, width))]
    seeds = harness.upload(_encode(np.concatenate(rows), dtype))
    unwritten = _encode(np.full((blocks, width), np.nan), dtype)
    results = harness.upload(unwritten)

    def step() -> None:
        device.launch(kernel, blocks, _THREADS, seeds, ctypes.c_uint(_STEPS), results)

    harness.raise_clocks(step)
    timing = harness.time(step)
    # All blocks have the same seeds and must agree. One step more or less would change every value.
    found = _decode(device.read(results, unwritten.nbytes), dtype).reshape(blocks, width)
    if not (np.isfinite(found).all() and (found == found[0]).all() and np.ptp(found[0])):
        raise WrongResultError("The multiply-adds gave wrong results")
    operations = 2 * blocks * width * _CHAINS * _STEPS
    return Measurement(operations / 1e12 / timing.step_s, {}, timing.timed_ns)
