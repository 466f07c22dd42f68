"""Defects in how a warp's threads work together, which SASS counts show exactly."""

from __future__ import annotations

import math

from gpufl.sections.defects import bandwidth
from gpufl.sections.defects.kernel import (
    MEMORY_STALLS,
    SHARED_STALLS,
    Blame,
    Defect,
    Instruction,
    Kernel,
)

_WARP = 32
_MOST_ACTIVE_THREADS = 20
# A misaligned access takes 5 sectors for 4, and a stride of two elements 8.
_LEAST_EXCESS = 1.8
# Up to this excess, as for the fields of a small struct, the L1 cache can hide all of it.
_CACHED_EXCESS = 4
_SECTORS = "sectors_mem_global"
_WAVEFRONTS = "l1tex_pipe_lsu_wavefronts_mem_shared"


def divergence(kernel: Kernel) -> Defect | None:
    executed, by_threads = kernel.entry["inst_executed"], kernel.entry["thread_inst_executed"]
    if not executed or not by_threads or (active := by_threads / executed) > _MOST_ACTIVE_THREADS:
        return None
    if kernel.is_pipeline:
        return None
    evidence = f"On average {active:.1f} of a warp's 32 threads were active."
    if 0 < (threads := math.prod(each or 0 for each in kernel.shape.get("block", [0]))) < _WARP:
        evidence += f" Its block size is only {threads}."
    # Fuller warps would wait for memory just as long.
    executing = 1 - (kernel.stalled(*MEMORY_STALLS) or 0)
    return Defect(
        "divergence",
        kernel,
        (1 - active / _WARP) * executing,
        evidence,
        {"active_threads": active},
        _idle_threads,
    )


def _idle_threads(each: Instruction) -> float:
    return float(_WARP * (each["inst_executed"] or 0) - (each["thread_inst_executed"] or 0))


def _excess(kernel: Kernel, metric: str) -> tuple[int, int] | None:
    """The count and its ideal, if they are far apart."""
    counted, ideal = kernel.metric(metric), kernel.metric(f"{metric}_ideal")
    if not counted or not ideal or not kernel.entry["inst_executed"]:
        return None
    return (counted, ideal) if counted >= _LEAST_EXCESS * ideal else None


def _blame_excess(metric: str) -> Blame:
    def blame(each: Instruction) -> float:
        counts = each["metrics"] or {}
        return float((counts.get(metric) or 0) - (counts.get(f"{metric}_ideal") or 0))

    return blame


def uncoalesced(kernel: Kernel) -> Defect | None:
    if not (excess := _excess(kernel, _SECTORS)):
        return None
    sectors, ideal = excess
    if sectors <= _CACHED_EXCESS * ideal and bandwidth.near_the_roof(kernel, ideal):
        return None
    evidence = (
        f"Its global loads and stores touched {sectors / ideal:.1f} times the sectors needed."
    )
    if (waiting := kernel.stalled(*MEMORY_STALLS)) is not None:
        evidence += f" Warps waited on memory in {waiting:.0%} of the samples."
    return Defect(
        "uncoalesced",
        kernel,
        (1 - ideal / sectors) * (kernel.busy_with(sectors) if waiting is None else waiting),
        evidence,
        {"sectors": sectors, "ideal_sectors": ideal, "stalled": waiting},
        _blame_excess(_SECTORS),
    )


def bank_conflicts(kernel: Kernel) -> Defect | None:
    if not (excess := _excess(kernel, _WAVEFRONTS)):
        return None
    wavefronts, ideal = excess
    evidence = f"Its shared-memory accesses took {wavefronts / ideal:.1f} times the passes needed."
    # Special functions and shuffles stall in the same states, so the counts bound the samples.
    busy = kernel.busy_with(wavefronts)
    if (waiting := kernel.stalled(*SHARED_STALLS)) is not None:
        evidence += f" Warps waited on shared memory in {waiting:.0%} of the samples."
        busy = min(busy, waiting)
    return Defect(
        "bank_conflicts",
        kernel,
        (1 - ideal / wavefronts) * busy,
        evidence,
        {"wavefronts": wavefronts, "ideal_wavefronts": ideal, "stalled": waiting},
        _blame_excess(_WAVEFRONTS),
    )
