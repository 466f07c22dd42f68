"""Theoretical occupancy: how many of an SM's warp slots a launch shape can fill."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpufl.model.process import Device
from gpufl.model.summary import Occupancy, Shape

_WARP = 32
_REGISTER_UNIT = 256  # A warp's registers are rounded up to a multiple of this.
_SUBPARTITIONS = 4  # Each has a quarter of an SM's registers, and a warp cannot straddle two.
# A block's shared memory is rounded up to a multiple of this, by major compute capability.
_SHARED_BYTES_UNIT = {"7": 256, "8": 128, "9": 128, "10": 128, "11": 128, "12": 128}


class DeviceLimits(NamedTuple):
    compute_capability: str
    max_threads_per_sm: int
    max_blocks_per_sm: int
    registers_per_sm: int
    shared_bytes_per_sm: int
    reserved_shared_bytes_per_block: int

    @classmethod
    def of(cls, device: Device) -> DeviceLimits | None:
        """Return None if the capture lacks any of the limits."""
        values = [device.get(name) for name in cls._fields]
        return None if None in values else cls._make(values)


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def occupancy(shape: Shape, device: DeviceLimits) -> Occupancy | None:
    """Return None for an unknown architecture or shape, or a launch that could not have run.

    It assumes the largest shared memory carve-out, as NVIDIA's calculator does by default.
    """
    given = shape["registers"], shape["static_shared_bytes"], shape["dynamic_shared_bytes"]
    needs = [each for each in given if each is not None and each >= 0]
    sides = [each for each in shape["block"] if each and each > 0]
    unit = _SHARED_BYTES_UNIT.get(device.compute_capability.partition(".")[0])
    if unit is None or len(needs) < 3 or len(sides) < 3:
        return None
    registers, static, dynamic = needs
    warps = _rounded_up(math.prod(sides), _WARP) // _WARP
    slots = device.max_threads_per_sm // _WARP
    # If limits tie, the first is named, since easing a later one would change nothing.
    blocks = {"warps": slots // warps, "blocks": device.max_blocks_per_sm}
    if per_warp := _rounded_up(registers * _WARP, _REGISTER_UNIT):
        fitting = device.registers_per_sm // _SUBPARTITIONS // per_warp * _SUBPARTITIONS
        blocks["registers"] = fitting // warps
    if shared := _rounded_up(static + dynamic + device.reserved_shared_bytes_per_block, unit):
        blocks["shared_memory"] = device.shared_bytes_per_sm // shared
    limiter = min(blocks, key=blocks.__getitem__)
    if not blocks[limiter]:
        return None
    return {
        "theoretical": blocks[limiter] * warps / slots,
        "limiter": limiter,
        "blocks_per_sm": blocks[limiter],
    }
