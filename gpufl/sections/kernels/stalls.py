"""When a kernel's PC samples can be trusted, and the words for its leading stalls."""

from __future__ import annotations

from gpufl.model.summary import Kernel

# Below this many samples, a share has a standard error of up to 5 points.
FEW_SAMPLES = 100
# If a kernel waits longer than this part of its duration for the one before it, the wait skews the
# shares of its stalls.
TOLERABLE_WAIT = 0.2
_MOST_STALLS, _LEAST_STALL = 3, 0.1


def own_share(kernel: Kernel) -> float:
    """Return the part of the kernel's time, and so of its samples, that is its own work."""
    total_ns = kernel["total_ns"] or 0
    return (kernel["own_ns"] or 0) / total_ns if total_ns > 0 else 1


def sampled_waiting(kernel: Kernel) -> bool:
    """Return whether many of the kernel's samples show only its wait for an earlier kernel."""
    return (kernel["own_ns"] or 0) < (1 - TOLERABLE_WAIT) * (kernel["total_ns"] or 0)


def leading_stalls(kernel: Kernel, most: int = _MOST_STALLS) -> str | None:
    """Return the commonest warp states with their shares, or the reason for giving none."""
    samples, stalls = kernel["samples"], kernel["stalls"]
    if not samples or not stalls:
        return None
    if samples < FEW_SAMPLES:
        return "too few samples"
    if sampled_waiting(kernel):
        return f"waits for an earlier kernel {1 - own_share(kernel):.0%}"
    first, *others = sorted(stalls, key=stalls.__getitem__, reverse=True)[:most]
    shown = [first, *(stall for stall in others if stalls[stall] >= _LEAST_STALL * samples)]
    return ", ".join(f"{stall} {stalls[stall] / samples:.0%}" for stall in shown)
