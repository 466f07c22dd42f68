"""Kernels that wait on memory for a reason other than its bandwidth."""

from __future__ import annotations

import re

from gpufl.sections.defects import bandwidth
from gpufl.sections.defects.grids import SHORTEST_LAUNCH_NS
from gpufl.sections.defects.kernel import MEMORY_STALLS, Defect, Instruction, Kernel, opcode

_LEAST_WAITING = 0.6
# Above this, other warps fill the waits.
_MOST_ISSUING = 0.3
_MOST_OF_THE_ROOF = 0.5
_STEADY_ISSUING = 0.03
_MANY_WARPS_PER_SCHEDULER = 6

_LOCAL = re.compile(r"(?:LDL|STL)\b")
_GLOBAL = re.compile(r"(?:LDG|STG|LDGSTS|ATOMG|REDG?)\b")
_LEAST_LOCAL = 0.05
_LEAST_WAITING_FOR_SPILLS = 0.2


def latency(kernel: Kernel) -> Defect | None:
    waiting = kernel.stalled(*MEMORY_STALLS)
    if waiting is None or waiting < _LEAST_WAITING or kernel.issuing > _MOST_ISSUING:
        return None
    # The first load of any kernel is a long wait.
    if kernel.own_ns and kernel.own_ns < 2 * SHORTEST_LAUNCH_NS * kernel.entry["launches"]:
        return None
    roof = bandwidth.roof(kernel)
    counted = bandwidth.counted_rate(kernel, kernel.metric("sectors_mem_global"))
    if counted is None and _keeps_loads_in_flight(kernel):
        return None
    rate = bandwidth.sampled_rate(kernel) if counted is None else counted
    if rate > _MOST_OF_THE_ROOF * roof or kernel.is_pipeline:
        return None
    moved = "too little useful data to be limited by bandwidth"
    if counted is not None:
        moved = f"only {counted:.2g} GB/s for each SM, of {roof} or more"
    return Defect(
        "memory_latency",
        kernel,
        waiting * (1 - rate / roof),
        f"Warps waited on memory in {waiting:.0%} of the samples, and their schedulers issued in "
        f"{kernel.issuing:.1%} of the cycles, yet it moved {moved}.",
        {"stalled": waiting, "issuing": kernel.issuing, "gb_per_s_per_sm": counted},
        _memory_waits,
    )


def _keeps_loads_in_flight(kernel: Kernel) -> bool:
    """Many warps that issue steadily, as in any copy. Knowing so spares a disassembly."""
    # One resident warp is `selected` in each cycle in which its scheduler issues.
    selected = kernel.stalled("selected") or 0
    return kernel.issuing >= max(_STEADY_ISSUING, _MANY_WARPS_PER_SCHEDULER * selected)


def _memory_waits(each: Instruction) -> float:
    return float(sum((each["stalls"] or {}).get(reason, 0) for reason in MEMORY_STALLS))


def spills(kernel: Kernel) -> Defect | None:
    waiting = kernel.stalled(*MEMORY_STALLS)
    counted = bool(kernel.entry["inst_executed"])
    if not counted and waiting is None:
        return None
    if (waiting is not None and waiting < _LEAST_WAITING_FOR_SPILLS) or not kernel.may_have_stack:
        return None

    def runs(each: Instruction) -> float:
        # A warp is `selected` in the cycle in which it issues, so those samples follow the counts.
        return (each["inst_executed"] if counted else (each["stalls"] or {}).get("selected")) or 0

    def local_runs(each: Instruction) -> float:
        return runs(each) if _LOCAL.match(opcode(each)) else 0

    local, every = (sum(map(count, kernel.instructions)) for count in (local_runs, runs))
    if local < max(_LEAST_LOCAL * every, 10):
        return None
    far = sum(runs(each) for each in kernel.instructions if _GLOBAL.match(opcode(each)))
    evidence = (
        f"{local / every:.0%} of the instructions {'executed' if counted else 'sampled at issue'} "
        "were loads and stores of local memory"
    )
    if registers := kernel.shape.get("registers"):
        evidence += f", with {registers} registers a thread"
    if waiting is not None:
        evidence += f". Warps waited on memory in {waiting:.0%} of the samples"
    return Defect(
        "spills",
        kernel,
        local / (local + far) * (kernel.busy_with(local + far) if waiting is None else waiting),
        f"{evidence}.",
        {"local_instructions": local / every, "registers": registers, "stalled": waiting},
        local_runs,
    )
