"""The summary's list of kernels, to which the section of each pass adds its measures."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

from gpufl.model.names.families import family, is_whole_replay
from gpufl.model.names.short_names import short_names
from gpufl.model.summary import Core, Kernel, Variant
from gpufl.sections.kernels.variants import finish_variants, stored_settings
from gpufl.sections.section import Context

# Below this many samples, a share has a standard error of up to 5 points.
FEW_SAMPLES = 100
# If a kernel waits longer than this part of its duration for the one before it, the wait skews the
# shares of its stalls.
TOLERABLE_WAIT = 0.2
_MOST_STALLS, _LEAST_STALL = 3, 0.1


def own_share(kernel: Kernel | Variant) -> float:
    """Return the part of the kernel's time, and so of its samples, that is its own work."""
    total_ns = kernel["total_ns"] or 0
    return (kernel["own_ns"] or 0) / total_ns if total_ns > 0 else 1


def sampled_waiting(kernel: Kernel | Variant) -> bool:
    """Return whether many of the kernel's samples show only its wait for an earlier kernel."""
    return (kernel["own_ns"] or 0) < (1 - TOLERABLE_WAIT) * (kernel["total_ns"] or 0)


def may_be_only_tried(kernel: Kernel) -> bool:
    """Return whether an autotuner may have made all its launches, as those that flush a cache."""
    return bool(kernel["tuned"]) and kernel["trial_launches"] in (None, 0, kernel["launches"])


def leading_stalls(kernel: Kernel | Variant, most: int = _MOST_STALLS) -> str | None:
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


class KernelEntries(dict[str, Kernel]):
    """The summary's kernels by name. Looking up a new name adds a kernel with null measures."""

    def __init__(self, summary: Core) -> None:
        super().__init__((kernel["name"], kernel) for kernel in summary["kernels"])
        self._listed = summary["kernels"]

    def __missing__(self, name: str) -> Kernel:
        kernel = self[name] = cast(Kernel, dict.fromkeys(Kernel.__annotations__))
        kernel["name"], kernel["family"], kernel["variants"] = name, family(name), []
        self._listed.append(kernel)
        return kernel


def finish_kernels(summary: Core, whole: Core, context: Context) -> None:
    """Name and rank the kernels, once every section has added its measures.

    Short names come from the `whole` capture, so that a kernel has the same one under any filter.
    """
    names = {kernel["name"] for kernel in summary["kernels"]}
    shorts = short_names(sorted(names.union(kernel["name"] for kernel in whole["kernels"])))
    summary["filtered_out_kernels"] = [
        {"name": name, "short_name": short} for name, short in shorts.items() if name not in names
    ]
    complete_passes = set(context.measured).difference(
        name
        for each in summary["processes"]
        if each["readiness"]["state"] != "ready" or each["end"] == "unfinished" or each["dropped"]
        for name in each["passes"]
    )
    if any(map(is_whole_replay, shorts)):
        complete_passes.discard("kernel")  # A kernel without a record may have run in a graph.
    settings = stored_settings(context.view.whole)
    for kernel in summary["kernels"]:
        kernel["short_name"] = shorts[kernel["name"]]
        finish_variants(kernel, settings)
        _zero_unseen(kernel, complete_passes)
    summary["kernels"].sort(key=_heaviest_first)


def _zero_unseen(kernel: Kernel, complete_passes: Collection[str]) -> None:
    """A pass that lost nothing and has no record of a kernel has measured that it did not run."""
    if "kernel" in complete_passes and kernel["launches"] is None:
        kernel["launches"] = kernel["total_ns"] = kernel["own_ns"] = 0
    if "pcsampling" in complete_passes and kernel["samples"] is None:
        kernel["samples"], kernel["stalls"] = 0, {}
    if "sass" in complete_passes and kernel["inst_executed"] is None:
        kernel["sass_launches"] = 0


def _heaviest_first(kernel: Kernel) -> tuple[list[int], str]:
    weights = kernel["own_ns"], kernel["samples"], kernel["inst_executed"]
    return [-(weight or 0) for weight in weights], kernel["name"]
