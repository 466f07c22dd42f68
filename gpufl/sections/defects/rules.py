"""Runs the rules for single kernels, and words what they find."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpufl.model.finding import LEAST_NS, Finding
from gpufl.sections.defects import memory, warps
from gpufl.sections.defects.grids import SmallGrids
from gpufl.sections.defects.kernel import MEMORY_STALLS, Defect, Kernel

LEAST_SHARE = 0.02
# Below this share of its own time, a kernel is as good as its author is likely to get it.
_LEAST_WASTE = 0.2
# Only so many kernels are disassembled to look for a defect.
_MOST_READ = 8
# A kernel with this much at stake is listed alone. The rest of a kind make one finding.
_ALONE = 0.10
_MOST_ALONE = 2
_MOST_NAMED = 20
_CAUSES_OF_MEMORY_WAITS = {"uncoalesced", "spills", "small_grid"}
# A cause stands for the memory waits if it has this much of their time at stake.
_EXPLAINS = 0.6

_WORDS = {
    "memory_latency": (
        "Waiting on memory latency",
        "Keep more loads in flight: more resident warps, wider loads, or independent loads before "
        "the first use. Replace chains of dependent loads with arrays.",
    ),
    "divergence": (
        "Divergence: warps run with most threads idle",
        "Give a warp's threads the same branches and trip counts: sort or compact the work, and "
        "use blocks of a multiple of 32 threads.",
    ),
    "uncoalesced": (
        "Uncoalesced global memory access",
        "Have neighbouring threads touch neighbouring addresses: put threadIdx.x on the innermost "
        "index, use a struct of arrays, sort the indices of a gather, or stage tiles in shared "
        "memory.",
    ),
    "bank_conflicts": (
        "Shared-memory bank conflicts",
        "Spread a warp's addresses over the 32 banks: pad each row by one element, or swizzle the "
        "index.",
    ),
    "spills": (
        "Spills to local memory",
        "Allow more registers (__launch_bounds__, -maxrregcount, Triton's num_warps), keep fewer "
        "values live, and index per-thread arrays only by constants.",
    ),
    "small_grid": (
        "The grid is too small for the device",
        "Launch at least a block for each SM: use smaller blocks or tiles, split the reduction, "
        "batch the work, or run such kernels side by side on several streams.",
    ),
}


def find_defects(kernels: Sequence[Kernel], grids: SmallGrids) -> list[Defect]:
    """`kernels` has the heaviest first."""
    defects = []
    for place, kernel in enumerate(kernels):
        found = [grids.check(kernel), warps.uncoalesced(kernel), warps.bank_conflicts(kernel)]
        brief = kernel.own_ns is not None and kernel.own_ns < LEAST_NS
        if read := place < _MOST_READ and kernel.weight >= LEAST_SHARE and not brief:
            found += [warps.divergence(kernel), memory.spills(kernel)]
        own = [each for each in found if each and each.waste >= _LEAST_WASTE]
        explained = max((d.waste for d in own if d.kind in _CAUSES_OF_MEMORY_WAITS), default=0)
        if read and explained < _EXPLAINS * (kernel.stalled(*MEMORY_STALLS) or 0):
            own += filter(None, [memory.latency(kernel)])
        if not (own and read and kernel.sampled_at_its_wait):
            defects += own
    return defects


def gather(defects: Sequence[Defect]) -> Iterator[list[Defect]]:
    """The defects of each finding, the worst first."""
    for kind in _WORDS:
        same = sorted((each for each in defects if each.kind == kind), key=lambda d: -d.weight)
        alone = [each for each in same[:_MOST_ALONE] if each.weight >= _ALONE]
        yield from ([each] for each in alone)
        if sum(each.weight for each in same[len(alone) :]) >= LEAST_SHARE:
            yield same[len(alone) :]


def describe(defects: Sequence[Defect]) -> Finding:
    worst, (title, advice) = defects[0], _WORDS[defects[0].kind]
    evidence, measures = worst.evidence, {**worst.measures, "of_kernel": worst.waste}
    if len(defects) > 1:
        evidence += f" The share covers {len(defects):,} kernels, of which this is the worst."
        measures["kernels"] = len(defects)
        measures["others"] = [each.kernel.name for each in defects[1:][:_MOST_NAMED]]
    return Finding(
        worst.kind,
        title,
        evidence,
        advice,
        sum(each.weight for each in defects),
        measures,
        worst.kernel.name,
        worst.blame and worst.kernel.location(worst.blame),
    )
