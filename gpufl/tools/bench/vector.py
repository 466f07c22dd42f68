"""The rates of the plain cores, from chains of fused multiply-adds that never leave registers."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.rig import Rig, WrongResultError

_THREADS = 256
_CHAINS, _STEPS = 8, 1 << 15  # vector.cu has the same chains, and takes steps 64 at a time
_BFLOAT16 = np.uint16  # NumPy has none, so it is held as the upper half of a float32
# The type, and how many of it one instruction takes.
_TYPES: dict[str, tuple[Any, int]] = {
    "vector_fp64": (np.float64, 1),
    "vector_fp32": (np.float32, 1),
    "vector_fp16": (np.float16, 2),
    "vector_bf16": (_BFLOAT16, 2),
}


def _encode(values: Any, dtype: Any) -> Any:
    if dtype is _BFLOAT16:
        values = values.astype(np.float32).view(np.uint32) >> 16
    return values.astype(dtype)


def _decode(data: bytes, dtype: Any) -> Any:
    values = np.frombuffer(data, dtype)
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype is _BFLOAT16 else values


def measure(key: str, rig: Rig) -> Measurement:
    device, (dtype, lanes) = rig.device, _TYPES[key]
    (kernel,) = rig.kernels("vector.cu", "multiply_adds", define=key)
    blocks = rig.card.sms * (device.attribute("MAX_THREADS_PER_MULTIPROCESSOR") // _THREADS)

    random, width = np.random.default_rng(0), _THREADS * lanes
    rows = [random.uniform(-1.9, -1.8, (1, width)), random.uniform(-1, 1, (_CHAINS, width))]
    seeds = rig.upload(_encode(np.concatenate(rows), dtype))
    unwritten = _encode(np.full((blocks, width), np.nan), dtype)
    results = rig.upload(unwritten)

    def step() -> None:
        device.launch(kernel, blocks, _THREADS, seeds, ctypes.c_uint(_STEPS), results)

    rig.wake(step)
    burst = rig.time(step)
    # Every block has the same seeds, and one step more or less would change its results wholly.
    found = _decode(device.read(results, unwritten.nbytes), dtype).reshape(blocks, width)
    if not (np.isfinite(found).all() and (found == found[0]).all() and np.ptp(found[0])):
        raise WrongResultError("The multiply-adds gave wrong results")
    operations = 2 * blocks * width * _CHAINS * _STEPS
    return Measurement(operations / 1e12 / burst.step_s, {}, burst.timed_ns)
