"""The list of the rules for single kernels, and the rules about idle SMs and idle threads.

A rule is a function that takes a KernelProfile and returns a Defect or None, and a line of RULES.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpufl.model.finding import LEAST_NS
from gpufl.sections.defects import memory
from gpufl.sections.defects.profile import MEMORY_STALLS, Defect, KernelProfile
from gpufl.sections.lines.types import ListedInstruction

LEAST_SHARE = 0.02  # A finding has at least this share of the working time at stake.
# Below this share of its own time, a kernel is as good as its author is likely to get it.
_LEAST_WASTE = 0.2
_MOST_DISASSEMBLED = 8
# A cause explains a kernel's waits for memory if it has this share of their time at stake.
_EXPLAINED_SHARE = 0.6
_WARP_THREADS = 32
_MOST_ACTIVE_THREADS = 20


def divergence(kernel: KernelProfile) -> Defect | None:
    executed, by_threads = kernel.entry["inst_executed"], kernel.entry["thread_inst_executed"]
    if not executed or not by_threads or (active := by_threads / executed) > _MOST_ACTIVE_THREADS:
        return None
    if kernel.is_pipeline:
        return None
    evidence = f"On average {active:.1f} of a warp's 32 threads were active."
    shape = kernel.entry["shape"]
    if shape and 0 < (threads := math.prod(each or 0 for each in shape["block"])) < _WARP_THREADS:
        evidence += f" Its block size is only {threads}."
    # Fuller warps would wait for memory just as long.
    executing = 1 - (kernel.stall_share(*MEMORY_STALLS) or 0)

    def idle_threads(each: ListedInstruction) -> int:
        return _WARP_THREADS * (each["inst_executed"] or 0) - (each["thread_inst_executed"] or 0)

    return Defect(
        kernel=kernel,
        title="Divergence: warps run with most threads idle",
        evidence=evidence,
        advice="Give a warp's threads the same branches and trip counts: sort or compact the work, "
        "and use blocks of a multiple of 32 threads.",
        waste=(1 - active / _WARP_THREADS) * executing,
        measures={"active_threads": active},
        blame=idle_threads,
    )


def small_grid(kernel: KernelProfile) -> Defect | None:
    if not (grid := kernel.small_grid) or not (own_ns := kernel.entry["own_ns"]):
        return None
    evidence = (
        f"{grid.launches:,} of its {kernel.entry['launches']:,} launches left half of the device "
        f"or more empty, mainly with a grid of {grid.blocks:,} for {grid.sms:,} SMs."
    )
    if (waiting := kernel.stall_share(*MEMORY_STALLS) or 0) > 0.5:
        evidence += f" Its warps waited on memory in {waiting:.0%} of the samples."
    return Defect(
        kernel=kernel,
        title="The grid is too small for the device",
        evidence=evidence,
        advice="Launch at least a block for each SM: use smaller blocks or tiles, split the "
        "reduction, batch the work, or run such kernels side by side on several streams.",
        waste=min(grid.wasted_ns / own_ns, 1.0),
        measures={"blocks": grid.blocks, "sms": grid.sms, "launches": grid.launches},
    )


class Rule(NamedTuple):
    find: Callable[[KernelProfile], Defect | None]
    # The rule may run nvdisasm, so it is tried only on the heaviest few kernels.
    disassembles: bool = False
    # The defect makes warps wait for memory, and so can explain such waits.
    causes_waits: bool = False
    # The rule only finds such waits, so it is tried last, and only if no cause explains them.
    is_symptom: bool = False


# The keys are the findings' kinds.
RULES = {
    "memory_latency": Rule(memory.latency, disassembles=True, is_symptom=True),
    "divergence": Rule(divergence, disassembles=True),
    "uncoalesced": Rule(memory.uncoalesced, causes_waits=True),
    "bank_conflicts": Rule(memory.bank_conflicts),
    "spills": Rule(memory.spills, disassembles=True, causes_waits=True),
    "small_grid": Rule(small_grid, causes_waits=True),
}


def find_defects(kernels: Iterable[KernelProfile]) -> dict[str, list[Defect]]:
    """Return the defects of each kind. The heaviest kernels must come first."""
    defects: dict[str, list[Defect]] = {kind: [] for kind in RULES}
    for place, kernel in enumerate(kernels):
        own_ns = kernel.entry["own_ns"]
        is_brief = own_ns is not None and own_ns < LEAST_NS
        is_heavy = place < _MOST_DISASSEMBLED and kernel.weight >= LEAST_SHARE and not is_brief
        found = _apply_rules(kernel, may_disassemble=is_heavy)
        if found and not (is_heavy and kernel.waits_for_earlier_kernel):
            for kind, defect in found.items():
                defects[kind].append(defect)
    return defects


def _apply_rules(kernel: KernelProfile, may_disassemble: bool) -> dict[str, Defect]:
    found, explained = {}, 0.0
    waiting = kernel.stall_share(*MEMORY_STALLS) or 0
    for kind, rule in sorted(RULES.items(), key=lambda each: each[1].is_symptom):
        if rule.disassembles and not may_disassemble:
            continue
        if rule.is_symptom and explained >= _EXPLAINED_SHARE * waiting:
            continue
        if (defect := rule.find(kernel)) and defect.waste >= _LEAST_WASTE:
            found[kind] = defect
            explained = max(explained, defect.waste if rule.causes_waits else 0)
    return found
