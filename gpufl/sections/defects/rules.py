"""The rules that find a defect in a single kernel.

A rule is a function that takes a KernelProfile and returns a Defect or None, and a line of RULES.
Every rate of data here is in GB/s for each SM.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpufl.model.finding import LEAST_NS
from gpufl.model.names.families import is_prebuilt
from gpufl.sections.defects.grids import SHORTEST_LAUNCH_NS
from gpufl.sections.defects.profile import (
    MEMORY_STALLS,
    SCHEDULERS_PER_SM,
    SHARED_STALLS,
    Blame,
    Defect,
    KernelProfile,
    metric,
    opcode,
    samples_in,
)
from gpufl.sections.lines.types import ListedInstruction, Measures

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


_LEAST_WAITING = 0.6
# If the schedulers issue more often than this, other warps fill the waits.
_MOST_ISSUING = 0.3
_MOST_OF_PEAK = 0.5
_STEADY_ISSUING = 0.03
_MANY_WARPS_PER_SCHEDULER = 6

_LOCAL = re.compile(r"(?:LDL|STL)\b")
_GLOBAL = re.compile(r"(?:LDG|STG|LDGSTS|ATOMG|REDG?)\b")
_LEAST_LOCAL = 0.05
_LEAST_WAITING_FOR_SPILLS = 0.2

_SECTORS = "sectors_mem_global"
_WAVEFRONTS = "l1tex_pipe_lsu_wavefronts_mem_shared"
# This lies between a misaligned access, with 5 sectors for 4, and a stride of two elements, with 8.
_LEAST_EXCESS = 1.8
# Up to this excess, as for the fields of a small struct, the L1 cache can hide all of it.
_CACHED_EXCESS = 4


def latency(kernel: KernelProfile) -> Defect | None:
    """Find a kernel that mostly waits for memory, and yet is far from the memory's bandwidth."""
    waiting, issuing = kernel.stall_share(*MEMORY_STALLS), kernel.issue_share
    if waiting is None or waiting < _LEAST_WAITING or issuing > _MOST_ISSUING:
        return None
    # A short launch always waits for memory, since the first load of any kernel takes long.
    own_ns, launches = kernel.entry["own_ns"], kernel.entry["launches"] or 0
    if own_ns and own_ns < 2 * SHORTEST_LAUNCH_NS * launches:
        return None
    peak, counters = peak_rate(kernel), kernel.entry["counters"]
    counted = counted_rate(kernel, metric(kernel.entry, _SECTORS))
    if counters and counters["dram_percent"] is not None:
        units = counters["dram_percent"], counters["l2_percent"], counters["l1_percent"]
        used = max(each or 0 for each in units) / 100
        moved = f"only {counters['dram_percent']:.2g}% of what DRAM can"
    elif counted is not None:
        used, moved = counted / peak, f"only {counted:.2g} GB/s for each SM, of {peak} or more"
    elif _keeps_loads_in_flight(kernel):
        return None
    else:
        used = sampled_rate(kernel) / peak
        moved = "too little useful data to be limited by bandwidth"
    if used > _MOST_OF_PEAK or kernel.is_pipeline:
        return None
    return Defect(
        kernel,
        title="a kernel waits on memory latency",
        evidence=f"Warps waited on memory in {waiting:.0%} of the samples, and their schedulers "
        f"issued in {issuing:.1%} of the cycles, yet it moved {moved}.",
        advice="Keep more loads in flight: more resident warps, wider loads, or independent loads "
        "before the first use. Replace chains of dependent loads with arrays.",
        waste=waiting * (1 - used),
        measures={"stalled": waiting, "issuing": issuing, "gb_per_s_per_sm": counted},
        blame=lambda each: samples_in(each, *MEMORY_STALLS),
    )


def _keeps_loads_in_flight(kernel: KernelProfile) -> bool:
    """Return whether many warps issue steadily, as in any copy. This needs no disassembly."""
    # In each cycle in which a scheduler issues, exactly one of its warps is `selected`. So the
    # ratio of the two shares is the number of warps on a scheduler.
    selected = kernel.stall_share("selected") or 0
    return kernel.issue_share >= max(_STEADY_ISSUING, _MANY_WARPS_PER_SCHEDULER * selected)


def spills(kernel: KernelProfile) -> Defect | None:
    waiting = kernel.stall_share(*MEMORY_STALLS)
    counted = bool(kernel.entry["inst_executed"])
    if not counted and waiting is None:
        return None
    if waiting is not None and waiting < _LEAST_WAITING_FOR_SPILLS:
        return None

    def runs(each: Measures) -> int:
        # A warp is `selected` in the cycle in which it issues, so those samples follow the counts.
        return (each["inst_executed"] or 0) if counted else samples_in(each, "selected")

    def are_few(local: int, every: int) -> bool:
        return local < max(_LEAST_LOCAL * every, 10)

    # Many kernels use a little local memory, and this spares them nvdisasm.
    if are_few(*map(runs, kernel.local_and_all())):
        return None

    def local_runs(each: ListedInstruction) -> int:
        return runs(each) if _LOCAL.match(opcode(each)) else 0

    local, every = (sum(map(count, kernel.instructions)) for count in (local_runs, runs))
    if are_few(local, every):
        return None
    accesses = local + sum(runs(at) for at in kernel.instructions if _GLOBAL.match(opcode(at)))
    evidence = (
        f"{local / every:.0%} of the instructions {'executed' if counted else 'sampled at issue'} "
        "were loads and stores of local memory"
    )
    shape = kernel.entry["shape"]
    if registers := shape["registers"] if shape else None:
        evidence += f", with {registers} registers a thread"
    if waiting is not None:
        evidence += f". Warps waited on memory in {waiting:.0%} of the samples"
    return Defect(
        kernel,
        title="a kernel spills to local memory",
        evidence=f"{evidence}.",
        advice="Allow more registers (__launch_bounds__, -maxrregcount, Triton's num_warps), keep "
        "fewer values live, and index per-thread arrays only by constants.",
        waste=local / accesses * (kernel.cycle_share(accesses) if waiting is None else waiting),
        measures={"local_instructions": local / every, "registers": registers, "stalled": waiting},
        blame=local_runs,
    )


def uncoalesced(kernel: KernelProfile) -> Defect | None:
    if not (excess := _excess(kernel, _SECTORS)):
        return None
    sectors, ideal = excess
    is_near_peak = (counted_rate(kernel, ideal) or 0) >= _NEAR_PEAK * peak_rate(kernel)
    if sectors <= _CACHED_EXCESS * ideal and is_near_peak:
        return None
    evidence = (
        f"Its global loads and stores touched {sectors / ideal:.1f} times the sectors needed."
    )
    if (waiting := kernel.stall_share(*MEMORY_STALLS)) is not None:
        evidence += f" Warps waited on memory in {waiting:.0%} of the samples."
    return Defect(
        kernel,
        title="uncoalesced global memory access",
        evidence=evidence,
        advice="Have neighbouring threads touch neighbouring addresses: put threadIdx.x on the "
        "innermost index, use a struct of arrays, sort the indices of a gather, or stage tiles in "
        "shared memory.",
        waste=(1 - ideal / sectors) * (kernel.cycle_share(sectors) if waiting is None else waiting),
        measures={"sectors": sectors, "ideal_sectors": ideal, "stalled": waiting},
        blame=_blame_excess(_SECTORS),
    )


def bank_conflicts(kernel: KernelProfile) -> Defect | None:
    if not (excess := _excess(kernel, _WAVEFRONTS)):
        return None
    wavefronts, ideal = excess
    evidence = f"Its shared-memory accesses took {wavefronts / ideal:.1f} times the passes needed."
    # Special functions and shuffles stall for the same reasons, so the counts limit the samples.
    busy = kernel.cycle_share(wavefronts)
    if (waiting := kernel.stall_share(*SHARED_STALLS)) is not None:
        evidence += f" Warps waited on shared memory in {waiting:.0%} of the samples."
        busy = min(busy, waiting)
    return Defect(
        kernel,
        title="shared-memory bank conflicts",
        evidence=evidence,
        advice="Spread a warp's addresses over the 32 banks: pad each row by one element, or "
        "swizzle the index.",
        waste=(1 - ideal / wavefronts) * busy,
        measures={"wavefronts": wavefronts, "ideal_wavefronts": ideal, "stalled": waiting},
        blame=_blame_excess(_WAVEFRONTS),
    )


def _excess(kernel: KernelProfile, name: str) -> tuple[int, int] | None:
    """Return a metric's count and its ideal count, if they are far apart."""
    counted, ideal = metric(kernel.entry, name), metric(kernel.entry, f"{name}_ideal")
    if not counted or not ideal or not kernel.entry["inst_executed"]:
        return None
    return (counted, ideal) if counted >= _LEAST_EXCESS * ideal else None


def _blame_excess(name: str) -> Blame:
    return lambda each: metric(each, name) - metric(each, f"{name}_ideal")


LEAST_SHARE = 0.02  # A finding has at least this share of the working time at stake.
# Below this share of its own time, a kernel is as good as its author is likely to get it.
_LEAST_WASTE = 0.2
_MOST_DISASSEMBLED = 8
# A cause explains a kernel's waits for memory if it has this share of their time at stake.
_EXPLAINED_SHARE = 0.6
_WARP_THREADS = 32
_MOST_ACTIVE_THREADS = 20
_LARGEST_BLOCK = 1024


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
        kernel,
        title="divergence: warps run with most threads idle",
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
    advice = (
        "Launch at least a block for each SM: use smaller blocks or tiles, split the reduction, "
        "batch the work, or run such kernels side by side on several streams."
    )
    if is_prebuilt(kernel.entry["name"]):
        advice = (
            "A library picks this grid from the shapes. Give it more work at once, or another "
            "memory layout, or run independent work beside it on another stream."
        )
    # More blocks also give each SM more warps, unless one block already fills it.
    shape, used = kernel.entry["shape"], grid.blocks / grid.sms
    threads = math.prod(each or 1 for each in shape["block"]) if shape else _LARGEST_BLOCK
    waste = min(grid.wasted_ns / own_ns, 1.0)
    return Defect(
        kernel,
        title="the grid is too small for the GPU",
        evidence=evidence,
        advice=advice,
        waste=waste,
        most_gain=min(waste * (1 - used * threads / _LARGEST_BLOCK) / (1 - used), 1.0),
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
    # The defect adds traffic to DRAM, so a kernel can have it even at the peak.
    adds_traffic: bool = False


# The keys are the findings' kinds.
RULES = {
    "memory_latency": Rule(latency, disassembles=True, is_symptom=True),
    "divergence": Rule(divergence, disassembles=True),
    "uncoalesced": Rule(uncoalesced, causes_waits=True, adds_traffic=True),
    "bank_conflicts": Rule(bank_conflicts),
    "spills": Rule(spills, disassembles=True, causes_waits=True, adds_traffic=True),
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
        if (defect := rule.find(kernel)) and not rule.adds_traffic:
            defect.waste, defect.most_gain = (
                min(each, kernel.most_gain) for each in (defect.waste, defect.most_gain)
            )
        if defect and defect.waste >= _LEAST_WASTE:
            found[kind] = defect
            explained = max(explained, defect.waste if rule.causes_waits else 0)
    return found
