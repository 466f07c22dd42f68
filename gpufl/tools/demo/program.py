"""The program that `gpufl demo` captures."""

import ctypes
import sys
from pathlib import Path

import numpy as np

from gpufl.device.cuda import Device, compile_cubin
from gpufl.errors import GpuflError

_SOURCE = Path(__file__).with_name("demo.cu")
_TABLE_ENTRIES = 1 << 24
_ROUNDS = 3


def main() -> None:
    device = Device()
    cubin = compile_cubin(_SOURCE.read_text(), str(_SOURCE), device.capability)
    chase, arithmetic, divergence = device.load(cubin, "memory_latency", "arithmetic", "divergence")

    # This linear congruential step has a full period, so it visits the whole table in one cycle.
    entries = np.arange(_TABLE_ENTRIES, dtype=np.uint32)
    successors = (entries * 1664525 + 1013904223) % _TABLE_ENTRIES
    table = device.allocate(successors.nbytes)
    device.write(table, successors)
    blocks = device.attribute("MULTIPROCESSOR_COUNT")
    result = device.allocate(blocks * 1024 * 4)
    for _ in range(_ROUNDS):
        device.launch(chase, blocks, 32, table, result, ctypes.c_int(20_000))
        device.launch(arithmetic, blocks, 1024, result, ctypes.c_int(20_000))
        device.launch(divergence, blocks, 256, result, ctypes.c_int(200_000))
    device.synchronize()


if __name__ == "__main__":
    try:
        main()
    except GpuflError as error:
        sys.exit(f"gpufl: error: {error}")
