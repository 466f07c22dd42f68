"""Theoretical occupancy: how many of an SM's warp slots a launch shape can fill."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

_WARP = 32
_REGISTERS_AT_A_TIME = 256  # what a warp is given, rounded up
_SUBPARTITIONS = 4  # each has a quarter of the registers, and a warp cannot straddle two
# What a block's shared memory is rounded up to, by the major compute capability.
_SHARED_BYTES_AT_A_TIME = {"7": 256, "8": 128, "9": 128, "10": 128, "11": 128, "12": 128}
LIMITS = (
    "compute_capability",
    "max_threads_per_sm",
    "max_blocks_per_sm",
    "registers_per_sm",
    "shared_bytes_per_sm",
    "reserved_shared_bytes_per_block",
)


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def occupancy(shape: Mapping[str, Any], device: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if the device's limits are unknown, or say that the launch could not have run.

    It assumes the largest shared memory carve-out, as NVIDIA's calculator does by default.
    """
    needs = [shape[key] for key in ("registers", "static_shared_bytes", "dynamic_shared_bytes")]
    unit = _SHARED_BYTES_AT_A_TIME.get(device.get("compute_capability", "").partition(".")[0])
    if unit is None or any(key not in device for key in LIMITS):
        return None
    if None in (*needs, *shape["block"]) or min(needs) < 0 or min(shape["block"]) < 1:
        return None
    registers, static, dynamic = needs
    warps = _rounded_up(math.prod(shape["block"]), _WARP) // _WARP
    slots = device["max_threads_per_sm"] // _WARP
    # Of limits that tie, the first is named: easing a later one would change nothing.
    blocks = {"warps": slots // warps, "blocks": device["max_blocks_per_sm"]}
    if per_warp := _rounded_up(registers * _WARP, _REGISTERS_AT_A_TIME):
        fitting = device["registers_per_sm"] // _SUBPARTITIONS // per_warp * _SUBPARTITIONS
        blocks["registers"] = fitting // warps
    if shared := _rounded_up(static + dynamic + device["reserved_shared_bytes_per_block"], unit):
        blocks["shared_memory"] = device["shared_bytes_per_sm"] // shared
    limiter = min(blocks, key=blocks.__getitem__)
    if not blocks[limiter]:
        return None
    return {
        "theoretical": blocks[limiter] * warps / slots,
        "limiter": limiter,
        "blocks_per_sm": blocks[limiter],
    }
