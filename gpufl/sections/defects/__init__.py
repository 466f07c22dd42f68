"""Findings inside single kernels, from their launch shapes, samples and instruction counts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gpufl.engine.grouping import sum_by
from gpufl.engine.host_activity import HostActivity
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.work import DeviceWork
from gpufl.model.finding import LEAST_NS, Finding
from gpufl.model.names.families import is_communication
from gpufl.sections.defects import rules
from gpufl.sections.defects.grids import GridReader, SmallGrids
from gpufl.sections.defects.kernel import Defect, Kernel
from gpufl.sections.samples.totals import FEW_SAMPLES
from gpufl.sections.samples.types import Keys
from gpufl.sections.section import Context, DeviceReader, Section

# A kernel with less of the time adds nothing to a finding, even beside others like it.
_LEAST_WEIGHT = 0.001
# Stands in for LEAST_NS where nothing was timed.
_LEAST_INSTRUCTIONS = 100_000


class Defects(Section[Keys]):
    needs_pass = None

    def __init__(self) -> None:
        self._grids = SmallGrids()

    def device_readers(
        self, context: Context, device: DeviceWork, host: HostActivity
    ) -> Iterable[DeviceReader]:
        return [GridReader(device, self._grids)]

    def findings(self, context: Context, summary: Keys) -> Iterator[Finding]:
        measure = _measure(summary)
        together = context.kernels_ns / context.working_ns if context.kernels_ns else 1
        kernels = _kernels(context.view, summary, measure, together)
        for same in rules.gather(rules.find_defects(kernels, self._grids)):
            if _is_enough(same, measure):
                finding = rules.describe(same)
                finding.share_is_time = measure != "inst_executed"
                yield finding
        yield from _too_few_samples(summary)


def _measure(summary: Mapping[str, Any]) -> str:
    """The best that was measured of how the kernels share the time."""
    for measure, least in (("own_ns", 1), ("samples", FEW_SAMPLES)):
        if sum(kernel[measure] or 0 for kernel in summary["kernels"]) >= least:
            return measure
    return "inst_executed"


def _is_enough(same: list[Defect], measure: str) -> bool:
    least = {"own_ns": LEAST_NS, "samples": 0, "inst_executed": _LEAST_INSTRUCTIONS}[measure]
    return bool(sum(each.waste * each.kernel.entry[measure] for each in same) >= least)


def _kernels(
    view: SelectedCapture, summary: Mapping[str, Any], measure: str, together: float
) -> list[Kernel]:
    """The heaviest first. Their weights sum to `together`, even if they overlap."""
    total = sum(entry[measure] or 0 for entry in summary["kernels"])
    sampled = sum_by(view.table("pc_samples"), ["name"], ["not_issued_samples"]).to_pylist()
    not_issued = {row["name"]: row["not_issued_samples"] for row in sampled}
    processes = summary["processes"]
    devices = [device for process in processes for device in process["devices"]]
    kernels = [
        Kernel(view, entry, devices, weight, not_issued.get(entry["name"], 0))
        for entry in summary["kernels"]
        if (weight := together * (entry[measure] or 0) / (total or 1)) >= _LEAST_WEIGHT
        and not is_communication(entry["name"])  # its warps wait for other ranks
    ]
    return sorted(kernels, key=lambda kernel: -kernel.weight)


def _too_few_samples(summary: Mapping[str, Any]) -> Iterator[Finding]:
    """Says so when most of the work cannot be judged by its samples."""
    # Where the kernel pass saw no launch, there was nothing to sample.
    if not summary["sampling"] or {each["launches"] for each in summary["processes"]} - {None} == {
        0
    }:
        return
    kernels = [each for each in summary["kernels"] if not is_communication(each["name"])]
    measure = "own_ns" if any(each["own_ns"] for each in kernels) else "samples"
    few = [each for each in kernels if (each["samples"] or 0) < FEW_SAMPLES]
    unjudged, total = (sum(each[measure] or 0 for each in some) for some in (few, kernels))
    if 2 * unjudged < total or (summary["kernels"] and not kernels):
        return
    most = max((each["samples"] or 0 for each in few), default=0)
    which = "The kernels that took most of the time" if len(few) < len(kernels) else "Kernels"
    yield Finding(
        "too_few_samples",
        "Too few samples to judge stalls",
        f"{which} got too few samples: {most} at most, where each needs {FEW_SAMPLES}. More work, "
        "or a lower --sampling-period, gives more.",
        None,
        None,
        {"most_samples": most, "needed": FEW_SAMPLES, "kernels": len(few)},
        is_footnote=True,
    )
