"""The telemetry series: their names, units and groups. Nothing here needs NVML."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gpufl.errors import UsageError


class Series(NamedTuple):
    name: str
    unit: str  # This is %, MiB, W, mJ, C, MHz, B/s, or "mask" for the bits of THROTTLE_REASONS.
    title: str
    groups: str  # These space-separated group names select it too.


SERIES = {
    each.name: each
    for each in (
        Series("utilization", "%", "Utilization", "default"),
        Series("sm_active", "%", "SM active", "gpm"),
        Series("tensor_active", "%", "Tensor active", "gpm"),
        Series("sm_occupancy", "%", "SM occupancy", "gpm"),
        Series("dram_active", "%", "DRAM active", "gpm"),
        Series("memory_utilization", "%", "Memory utilization", "default"),
        Series("memory_used", "MiB", "Memory used", "default memory"),
        Series("memory_free", "MiB", "Memory free", "default memory"),
        Series("power", "W", "Power", "default"),
        Series("power_limit", "W", "Power limit", "default"),
        Series("energy", "mJ", "Energy", ""),
        Series("temperature", "C", "Temperature", "default"),
        Series("memory_temperature", "C", "Memory temperature", "default"),
        Series("sm_clock", "MHz", "SM clock", "default clocks"),
        Series("memory_clock", "MHz", "Memory clock", "default clocks"),
        Series("throttle_reasons", "mask", "Throttle reasons", "default"),
        Series("pcie_tx", "B/s", "PCIe TX", "default pcie"),
        Series("pcie_rx", "B/s", "PCIe RX", "default pcie"),
        Series("nvlink_tx", "B/s", "NVLink TX", "default nvlink"),
        Series("nvlink_rx", "B/s", "NVLink RX", "default nvlink"),
    )
}
GROUPS = {
    group: tuple(name for name, each in SERIES.items() if group in f"{each.groups} all".split())
    for group in ("default", "gpm", "memory", "clocks", "pcie", "nvlink", "all")
}
DEFAULT, GPM = GROUPS["default"], GROUPS["gpm"]

# A manifest gives this reason for a sampler that NVML never answered.
NVML_TIMEOUT = "nvml_timeout"

# These are the bits of NVML's clock event reasons. Only those in SLOWDOWNS count as throttling,
# because under them the GPU wanted a higher clock.
THROTTLE_REASONS = {
    "idle": 0x1,
    "application_clocks": 0x2,
    "power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "power_brake": 0x80,
    "display_clock": 0x100,
    "board_limit": 0x200,
    "reliability": 0x400,
    "unknown": ~0x7FF,  # A reason that a newer driver adds counts as throttling.
}
_HARMLESS = ("idle", "application_clocks", "display_clock")
SLOWDOWNS = tuple(name for name in THROTTLE_REASONS if name not in _HARMLESS)


def reasons_in(mask: float) -> list[str]:
    return [name for name, bit in THROTTLE_REASONS.items() if int(mask) & bit]


def parse_series(given: Iterable[str]) -> tuple[str, ...]:
    """Return the series that these names of series and groups select, in the order of SERIES."""
    chosen: set[str] = set()
    for name in list(given) or [""]:
        key = name.lower().replace("-", "_")
        if key not in SERIES and key not in GROUPS:
            raise UsageError(
                f"Unknown series {name[:80]!r}. Choose from {', '.join(SERIES)}, or from the "
                f"groups {', '.join(GROUPS)}."
            )
        chosen.update(GROUPS.get(key, (key,)))
    return tuple(name for name in SERIES if name in chosen)
