"""Changes in instruction counts and in stalls."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpufl.sections.samples.totals import FEW_SAMPLES
from gpufl.tools.diff.measurement import Kernel
from gpufl.tools.diff.noise import Levels

Side = Sequence[Kernel | None]  # an entry for each capture that has the pass

_LEAST_STALL_CHANGE = 0.05
_STALL_DEVIATIONS = 4


def ran_in_sass_pass(kernel: Kernel | None) -> bool:
    return bool(kernel and (kernel.seen_launches or kernel.instructions))


def is_scaled(kernel: Kernel) -> bool:
    """Whether only some launches were counted, as with --launch-count."""
    return 0 < (kernel.counted_launches or 0) < kernel.seen_launches


def _per_launch(kernel: Kernel | None) -> float | None:
    if not kernel or not kernel.instructions or not kernel.counted_launches:
        return None
    return kernel.instructions / kernel.counted_launches


def _total(kernel: Kernel | None) -> float | None:
    """None if it ran and was not counted."""
    if not kernel or not (kernel.launches or ran_in_sass_pass(kernel)):
        return 0
    if kernel.instructions and kernel.counted_launches and is_scaled(kernel):
        return kernel.instructions * kernel.seen_launches / kernel.counted_launches
    return kernel.instructions or None


def instructions(before: Side, after: Side) -> Levels | None:
    earlier, later = ([_total(kernel) for kernel in side] for side in (before, after))
    if None in earlier + later or not any(earlier + later):
        return None
    return Levels([each or 0 for each in earlier], [each or 0 for each in later])


def instructions_per_launch(before: Side, after: Side) -> Levels | None:
    earlier, later = (list(filter(None, map(_per_launch, side))) for side in (before, after))
    return Levels(earlier, later) if earlier and later else None


def stall_changes(before: Side, after: Side) -> list[dict[str, Any]] | None:
    """The reasons whose share moved, the furthest first. None if a side has too few samples."""
    sides = [[each.stalls for each in side if each and each.stalls] for side in (before, after)]
    pooled = [sum(map(Counter, side), Counter[str]()) for side in sides]
    if min(side.total() for side in pooled) < FEW_SAMPLES:
        return None
    changes = []
    for stall in sorted(pooled[0] | pooled[1]):
        old, new = (side[stall] / side.total() for side in pooled)
        both = (pooled[0][stall] + pooled[1][stall]) / (pooled[0].total() + pooled[1].total())
        sampling = both * (1 - both) * sum(1 / side.total() for side in pooled)
        shares = [[each.get(stall, 0) / sum(each.values()) for each in side] for side in sides]
        runs = Levels(shares[0], shares[1])
        variance = max(sampling, runs.run_variance * sum(1 / len(side) for side in sides))
        if abs(new - old) > max(_LEAST_STALL_CHANGE, _STALL_DEVIATIONS * math.sqrt(variance)):
            changes.append({"stall": stall, "before": old, "after": new})
    return sorted(changes, key=lambda each: -abs(each["after"] - each["before"]))
