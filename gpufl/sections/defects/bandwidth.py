"""How fast a kernel moves data, beside what the device's memory can deliver."""

from __future__ import annotations

import math
import re

from gpufl.sections.defects.kernel import Kernel, opcode

# GB/s for each SM, of the slowest common card of each compute capability. A kernel is judged
# against the slowest, so that none is blamed for the limits of its card.
_ROOF = {"7.0": 11, "7.5": 6, "8.0": 14, "8.6": 7, "8.9": 4, "9.0": 17, "10.0": 45, "10.3": 45}
_ROOF |= {"12.0": 9}
_LOWEST_ROOF = min(_ROOF.values())
_NEAR = 0.8
_SECTOR_BYTES = 32
_SCHEDULERS = 4
_FASTEST_GHZ = 2.0
# A 16-byte load for each thread, its address and its use.
_MOST_BYTES_PER_INSTRUCTION = 32 * 16 / 3
_GLOBAL_ACCESS = re.compile(r"(?:LDG|STG|LDGSTS|LD|ST|ATOMG?|REDG?|TEX|TLD4?|SULD|SUST)\b")
_WIDTHS = {"128": 16, "256": 32, "64": 8, "F64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


def roof(kernel: Kernel) -> int:
    """In GB/s for each SM."""
    capabilities = (device.get("compute_capability") for device in kernel.devices)
    return min((_ROOF.get(str(each), _LOWEST_ROOF) for each in capabilities), default=_LOWEST_ROOF)


def counted_rate(kernel: Kernel, sectors: int | None) -> float | None:
    """In GB/s for each SM. None unless the counted launches are the timed ones."""
    entry, sms = kernel.entry, min((each.get("sms") or 0 for each in kernel.devices), default=0)
    if not sectors or not sms or not kernel.own_ns or not entry["sass_launches"]:
        return None
    if entry["sass_launches"] != entry["launches"] and entry["variants"]:
        return None
    launch_ns = kernel.own_ns / entry["launches"]
    return float(_SECTOR_BYTES * sectors / entry["sass_launches"] / launch_ns / sms)


def near_the_roof(kernel: Kernel, sectors: int) -> bool:
    return (counted_rate(kernel, sectors) or 0) >= _NEAR * roof(kernel)


def sampled_rate(kernel: Kernel) -> float:
    """An upper estimate, in GB/s for each SM, from how often its warps issue, and what."""
    per_ns = _SCHEDULERS * _FASTEST_GHZ * kernel.issuing
    issues = [
        (opcode(each), (each["stalls"] or {}).get("selected", 0)) for each in kernel.instructions
    ]
    accesses = [(name, count) for name, count in issues if count and _GLOBAL_ACCESS.match(name)]
    if not (seen := sum(count for _, count in accesses)):
        return per_ns * _MOST_BYTES_PER_INSTRUCTION
    moved = sum(32 * _width(name) * count for name, count in accesses)
    by_chance = 1 + 2 / math.sqrt(seen)
    return float(per_ns * by_chance * moved / sum(count for _, count in issues))


def _width(name: str) -> int:
    return next((_WIDTHS[part] for part in name.split(".") if part in _WIDTHS), 4)
