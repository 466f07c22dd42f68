"""Estimates how fast a kernel moves data, and how fast the device's memory can deliver it.

Every rate is in GB/s for each SM.
"""

from __future__ import annotations

import math
import re

from gpufl.sections.defects.profile import SCHEDULERS_PER_SM, KernelProfile, opcode, samples_in

# These are the rates of the slowest common card of each compute capability. A kernel is judged
# against the slowest, so that none is blamed for the limits of its card.
_PEAKS = {"7.0": 11, "7.5": 6, "8.0": 14, "8.6": 7, "8.9": 4, "9.0": 17, "10.0": 45, "10.3": 45}
_PEAKS |= {"12.0": 9}
_LOWEST_PEAK = min(_PEAKS.values())
_NEAR_PEAK = 0.8
_SECTOR_BYTES = 32
_FASTEST_GHZ = 2.0
# At best a warp loads 16 bytes a thread in three instructions: the address, the load and its use.
_MOST_BYTES_PER_INSTRUCTION = 32 * 16 / 3
_GLOBAL_ACCESS = re.compile(r"(?:LDG|STG|LDGSTS|LD|ST|ATOMG?|REDG?|TEX|TLD4?|SULD|SUST)\b")
_ACCESS_BYTES = {"128": 16, "256": 32, "64": 8, "F64": 8, "U16": 2, "S16": 2, "U8": 1, "S8": 1}


def peak_rate(kernel: KernelProfile) -> int:
    capabilities = (device.get("compute_capability", "") for device in kernel.devices)
    return min((_PEAKS.get(each, _LOWEST_PEAK) for each in capabilities), default=_LOWEST_PEAK)


def counted_rate(kernel: KernelProfile, sectors: int) -> float | None:
    """Return the rate of so many sectors, if the counted launches are like the timed ones."""
    entry, sms = kernel.entry, min((each.get("sms", 0) for each in kernel.devices), default=0)
    own_ns, timed, counted = entry["own_ns"], entry["launches"], entry["sass_launches"]
    if not sectors or not sms or not own_ns or not timed or not counted:
        return None
    if counted != timed and entry["variants"]:
        return None
    return _SECTOR_BYTES * sectors / counted / (own_ns / timed) / sms


def is_near_peak(kernel: KernelProfile, sectors: int) -> bool:
    return (counted_rate(kernel, sectors) or 0) >= _NEAR_PEAK * peak_rate(kernel)


def sampled_rate(kernel: KernelProfile) -> float:
    """Return an upper estimate of the rate, from how often the warps issue which instructions."""
    issues_per_ns = SCHEDULERS_PER_SM * _FASTEST_GHZ * kernel.issue_share
    issues = [(opcode(each), samples_in(each, "selected")) for each in kernel.instructions]
    accesses = [(name, count) for name, count in issues if count and _GLOBAL_ACCESS.match(name)]
    if not (seen := sum(count for _, count in accesses)):
        return issues_per_ns * _MOST_BYTES_PER_INSTRUCTION
    moved = sum(32 * _bytes_per_thread(name) * count for name, count in accesses)
    margin = 1 + 2 / math.sqrt(seen)  # This allows for two standard errors of the sample count.
    return issues_per_ns * margin * moved / sum(count for _, count in issues)


def _bytes_per_thread(name: str) -> int:
    return next((_ACCESS_BYTES[part] for part in name.split(".") if part in _ACCESS_BYTES), 4)
