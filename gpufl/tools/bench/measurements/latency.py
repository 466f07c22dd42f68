"""Measure memory latency, with one thread that chases pointers through a random cycle of lines."""

from __future__ import annotations

import contextlib
import ctypes

import numpy as np

from gpufl.tools.bench.catalog import Details, LatencyPoint, Measurement
from gpufl.tools.bench.measurements.harness import Harness, WrongResultError
from gpufl.tools.resources import MIB, allocate_largest, device_buffer

_LINE_BYTES = 128
_LEAST_DRAM_TABLE, _L2_MULTIPLE_FOR_DRAM = 256 * MIB, 4
# The latency is measured in tables of these sizes, from 16 KiB up.
_SWEEP = [1 << power for power in range(14, 34)]
_L1_TABLE = _SWEEP[0]  # Every L1 cache holds a table this small.
_LEAST_L2_TABLE = MIB // 2  # No L1 cache holds a table this large.
_LAPS, _HOPS_PER_LAP = 5, 1 << 15  # Even a lap in L1 spans hundreds of the timer's ticks.
_WAKING_HOPS = 10_000_000  # In L1 these take a fifth of a second, which raises the clocks.
_LINK_THREADS = 256


class _Table:
    def __init__(self, harness: Harness, most_bytes: int) -> None:
        self._device = device = harness.device
        self._link, self._chase = harness.kernels("latency.cu", "link_lines", "chase")
        self._laps = device_buffer(device, _LAPS * 3 * 8, harness.cleanup)

        def allocate(size: int, cleanup: contextlib.ExitStack) -> list[ctypes.c_void_p]:
            sizes = (size, size // _LINE_BYTES * 4)
            return [device_buffer(device, each, cleanup) for each in sizes]

        least = min(most_bytes, MIB)
        size, buffers = allocate_largest(
            allocate, harness.cleanup, most_bytes, least, device.free_bytes()
        )
        self._lines, self._successors = buffers
        self.bytes = size // _LINE_BYTES * _LINE_BYTES

    def chase(self, size: int, untimed_hops: int) -> LatencyPoint:
        """Link the first `size` bytes into a cycle, and time the laps after the untimed hops."""
        count, device = size // _LINE_BYTES, self._device
        order = np.arange(count, dtype=np.uint32)
        np.random.default_rng(count).shuffle(order[1:])  # The chase starts at line 0.
        successors = np.empty_like(order)
        successors[order] = np.roll(order, -1)
        device.write(self._successors, successors)
        linking = (self._lines, self._successors, ctypes.c_uint(count))
        device.launch(self._link, -(-count // _LINK_THREADS), _LINK_THREADS, *linking)

        device.write(self._laps, np.zeros((_LAPS, 3), np.uint64))
        hops = map(ctypes.c_uint, (untimed_hops, _HOPS_PER_LAP, _LAPS))
        device.launch(self._chase, 1, 1, self._lines, *hops, self._laps)
        laps = np.frombuffer(device.read(self._laps, _LAPS * 3 * 8), np.uint64).reshape(_LAPS, 3)
        cycles, nanoseconds, ends = laps.T
        expected = order[(untimed_hops + _HOPS_PER_LAP * np.arange(1, _LAPS + 1)) % count]
        if not np.array_equal(ends, expected):
            raise WrongResultError("The pointer chase ended on the wrong line")
        if not (cycles.all() and nanoseconds.all()):
            raise WrongResultError("The GPU's timer stood still during the pointer chase")
        return {
            "table_bytes": size,
            "cycles": round(float(np.median(cycles)) / _HOPS_PER_LAP, 1),
            "ns": round(float(np.median(nanoseconds)) / _HOPS_PER_LAP, 1),
            "clock_mhz": round(1e3 * float(np.median(cycles / nanoseconds))),
        }


def measure(key: str, harness: Harness) -> Measurement:
    l2_bytes = harness.card["l2_bytes"]
    dram_bytes = max(_L2_MULTIPLE_FOR_DRAM * l2_bytes, _LEAST_DRAM_TABLE)
    wanted = harness.settings.table_bytes or dram_bytes
    table = _Table(harness, wanted)
    table.chase(min(_L1_TABLE, table.bytes), _WAKING_HOPS)
    # The untimed hops go once round the cycle, or far enough to evict what linking left in L2.
    sizes = [*(size for size in _SWEEP if size < table.bytes), table.bytes]
    sweep = [table.chase(size, min(size, dram_bytes) // _LINE_BYTES) for size in sizes]

    is_dram = table.bytes >= _L2_MULTIPLE_FOR_DRAM * l2_bytes
    in_l2 = [each for each in sweep if _LEAST_L2_TABLE <= each["table_bytes"] <= l2_bytes // 4]
    levels = {"L1": sweep[:1], "L2": in_l2[-1:], "DRAM": sweep[-1:] if is_dram else []}
    details: Details = {
        "table_bytes": sweep[-1]["table_bytes"],
        "cycles": sweep[-1]["cycles"],
        "ns": sweep[-1]["ns"],
        "clock_mhz": sweep[-1]["clock_mhz"],
        "is_dram": is_dram,
        "levels": {level: found[0] for level, found in levels.items() if found},
        "sweep": sweep,
    }
    warnings = []
    if table.bytes <= wanted // 2:
        warnings.append(f"Free memory allowed a table of only {table.bytes / MIB:.4g} MiB.")
    if not is_dram:
        warnings.append(
            f"This may not be DRAM latency: the table of {table.bytes / MIB:.4g} MiB is under "
            f"{_L2_MULTIPLE_FOR_DRAM} times the L2 cache of {l2_bytes / MIB:.4g} MiB."
        )
    return Measurement(sweep[-1]["ns"] / 1e3, details, warning=" ".join(warnings) or None)
