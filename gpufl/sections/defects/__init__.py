"""Findings inside single kernels, from their launch shapes, samples and instruction counts.

rules.py lists the rules. This module weighs the kernels, and turns their defects into findings.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from gpufl.engine.gaps import HostActivity
from gpufl.engine.work import DeviceWork
from gpufl.model.arrays import sums
from gpufl.model.finding import LEAST_NS, Finding
from gpufl.model.names.families import is_communication, is_prebuilt
from gpufl.model.summary import Core
from gpufl.sections.defects.grids import GridReader, SmallGrids
from gpufl.sections.defects.launching import LaunchingLines
from gpufl.sections.defects.profile import Defect, KernelProfile
from gpufl.sections.defects.rules import LEAST_SHARE, find_defects
from gpufl.sections.kernels.entries import FEW_SAMPLES
from gpufl.sections.section import Context, DeviceReader, Scope, Section

# Kernels are weighed by the first of these that was measured well enough.
_Measure = Literal["own_ns", "samples", "inst_executed"]
# A finding must have this much at stake, whatever share of a short run that is.
_LEAST_AT_STAKE = {"own_ns": LEAST_NS, "samples": 0, "inst_executed": 100_000}
# A kernel with less of the time adds nothing to a finding, even beside others like it.
_LEAST_WEIGHT = 0.001
# A defect with this share at stake is a finding by itself. The rest of its kind share one finding.
_LEAST_SHARE_ALONE = 0.10
_MOST_ALONE = 2
_LEAST_SHARE_OF_LIBRARIES = 0.20
_MOST_NAMED = 20


class Defects(Section[Core]):
    needs_pass, scope = None, Scope.STEADY

    def __init__(self) -> None:
        self._grids, self._lines = SmallGrids(), LaunchingLines()

    def device_readers(
        self, context: Context, device: DeviceWork, host: HostActivity
    ) -> Iterable[DeviceReader]:
        return [GridReader(device, self._grids, self._lines)]

    def findings(self, context: Context, summary: Core) -> Iterator[Finding]:
        measure = _best_measure(summary)
        for kind, defects in find_defects(self._profiles(context, summary, measure)).items():
            for same in _grouped(_worth_telling(kind, defects)):
                at_stake = sum(each.waste * (each.kernel.entry[measure] or 0) for each in same)
                if at_stake >= _LEAST_AT_STAKE[measure]:
                    found = _finding(kind, same, measure)
                    name = same[0].kernel.entry["name"]
                    found.call_site = self._lines.of_kernel(name, kind == "small_grid")
                    if measure == "own_ns":
                        gain = sum(max(d.waste, d.most_gain) * d.kernel.weight for d in same)
                        found.saves_ns = round(context.per_step(gain * context.working_ns))
                    yield found

    def _profiles(self, context: Context, summary: Core, measure: _Measure) -> list[KernelProfile]:
        """Return the kernels that are worth judging, the heaviest first."""
        view = context.view
        # Kernels can overlap, so their weights are scaled to add up to the time in which any ran.
        together = context.kernels_ns / context.working_ns if context.kernels_ns else 1
        total = sum(entry[measure] or 0 for entry in summary["kernels"]) or 1
        samples, names = view.counts("pc_samples"), view.whole.names
        by_code = sums(samples["name"], samples["not_issued_samples"], len(names))
        not_issued = {names[code]: int(by_code[code]) for code in by_code.nonzero()[0]}
        devices = [device for process in summary["processes"] for device in process["devices"]]
        profiles = [
            KernelProfile(
                view, entry, devices, weight, not_issued.get(name, 0), self._grids.of_kernel(name)
            )
            for entry in summary["kernels"]
            if (weight := together * (entry[measure] or 0) / total) >= _LEAST_WEIGHT
            # A collective's warps wait for other ranks, which is no defect of its code.
            and not is_communication(name := entry["name"])
        ]
        return sorted(profiles, key=lambda kernel: -kernel.weight)


def _best_measure(summary: Core) -> _Measure:
    if sum(kernel["own_ns"] or 0 for kernel in summary["kernels"]) > 0:
        return "own_ns"
    samples = sum(kernel["samples"] or 0 for kernel in summary["kernels"])
    return "samples" if samples >= FEW_SAMPLES else "inst_executed"


def _worth_telling(kind: str, defects: list[Defect]) -> list[Defect]:
    """Leave out the small grids of libraries, which most jobs have, if they cost little."""
    own = [each for each in defects if not is_prebuilt(each.kernel.entry["name"])]
    libraries = sum(each.weight for each in defects) - sum(each.weight for each in own)
    return own if kind == "small_grid" and libraries < _LEAST_SHARE_OF_LIBRARIES else defects


def _grouped(defects: Iterable[Defect]) -> Iterator[list[Defect]]:
    """Divide defects of one kind into findings, each with its worst defect first."""
    ranked = sorted(defects, key=lambda each: -each.weight)
    alone = [each for each in ranked[:_MOST_ALONE] if each.weight >= _LEAST_SHARE_ALONE]
    yield from ([each] for each in alone)
    if sum(each.weight for each in ranked[len(alone) :]) >= LEAST_SHARE:
        yield ranked[len(alone) :]


def _finding(kind: str, defects: Sequence[Defect], measure: _Measure) -> Finding:
    worst, *others = defects
    evidence, measures = worst.evidence, {**worst.measures, "of_kernel": worst.waste}
    if others:
        evidence += f" The figure covers {len(defects):,} kernels, of which this is the worst."
        measures["kernels"] = len(defects)
        measures["others"] = [each.kernel.entry["name"] for each in others[:_MOST_NAMED]]
    return Finding(
        kind,
        worst.title,
        evidence,
        worst.advice,
        sum(each.weight for each in defects),
        measures,
        worst.kernel.entry["name"],
        worst.kernel.line_to_blame(worst.blame) if worst.blame else None,
        share_is_time=measure != "inst_executed",
    )
