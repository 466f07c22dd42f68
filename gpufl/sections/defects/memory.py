"""The rules about how a kernel uses memory: latency, spills, coalescing and bank conflicts."""

from __future__ import annotations

import re

from gpufl.sections.defects import bandwidth
from gpufl.sections.defects.grids import SHORTEST_LAUNCH_NS
from gpufl.sections.defects.profile import (
    MEMORY_STALLS,
    SHARED_STALLS,
    Blame,
    Defect,
    KernelProfile,
    metric,
    opcode,
    samples_in,
)
from gpufl.sections.lines.types import ListedInstruction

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
    peak = bandwidth.peak_rate(kernel)
    counted = bandwidth.counted_rate(kernel, metric(kernel.entry, _SECTORS))
    if counted is None and _keeps_loads_in_flight(kernel):
        return None
    rate = bandwidth.sampled_rate(kernel) if counted is None else counted
    if rate > _MOST_OF_PEAK * peak or kernel.is_pipeline:
        return None
    moved = "too little useful data to be limited by bandwidth"
    if counted is not None:
        moved = f"only {counted:.2g} GB/s for each SM, of {peak} or more"
    return Defect(
        kernel=kernel,
        title="Waiting on memory latency",
        evidence=f"Warps waited on memory in {waiting:.0%} of the samples, and their schedulers "
        f"issued in {issuing:.1%} of the cycles, yet it moved {moved}.",
        advice="Keep more loads in flight: more resident warps, wider loads, or independent loads "
        "before the first use. Replace chains of dependent loads with arrays.",
        waste=waiting * (1 - rate / peak),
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
    if (waiting is not None and waiting < _LEAST_WAITING_FOR_SPILLS) or not kernel.may_have_stack:
        return None

    def runs(each: ListedInstruction) -> int:
        # A warp is `selected` in the cycle in which it issues, so those samples follow the counts.
        return (each["inst_executed"] or 0) if counted else samples_in(each, "selected")

    def local_runs(each: ListedInstruction) -> int:
        return runs(each) if _LOCAL.match(opcode(each)) else 0

    local, every = (sum(map(count, kernel.instructions)) for count in (local_runs, runs))
    if local < max(_LEAST_LOCAL * every, 10):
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
        kernel=kernel,
        title="Spills to local memory",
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
    if sectors <= _CACHED_EXCESS * ideal and bandwidth.is_near_peak(kernel, ideal):
        return None
    evidence = (
        f"Its global loads and stores touched {sectors / ideal:.1f} times the sectors needed."
    )
    if (waiting := kernel.stall_share(*MEMORY_STALLS)) is not None:
        evidence += f" Warps waited on memory in {waiting:.0%} of the samples."
    return Defect(
        kernel=kernel,
        title="Uncoalesced global memory access",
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
        kernel=kernel,
        title="Shared-memory bank conflicts",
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
