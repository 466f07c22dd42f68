"""What the passes measured of one kernel, in the form that rules ask for, and a defect in it."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.model.process import Device
from gpufl.model.summary import Kernel, Location, Measure
from gpufl.sections.defects.grids import SmallGrid
from gpufl.sections.kernels.entries import FEW_SAMPLES, TOLERABLE_WAIT, sampled_waiting
from gpufl.sections.lines.counts import Measured, read_counts
from gpufl.sections.lines.cubins import open_cubin
from gpufl.sections.lines.listing import listings
from gpufl.sections.lines.types import ListedInstruction, Measures
from gpufl.source.cubin import Cubin, DamagedCubinError

# This gives an instruction's part in a defect, in any unit.
Blame = Callable[[ListedInstruction], int]

# These are waits for global and local memory: for data, and for room in the queues that lead there.
MEMORY_STALLS = ("long_scoreboard", "lg_throttle", "tex_throttle", "drain")
SHARED_STALLS = ("short_scoreboard", "mio_throttle")
SCHEDULERS_PER_SM = 4

_OPCODE = re.compile(r"\s*(?:@!?\w+\s+)?([\w.]+)")
_PIPELINE_OPCODE = re.compile(r"UTMA|UBLK|\w*GMMA|UTC\w*MMA")
_PIPELINE_STALLS = ("warpgroup_arrive", "gmma")
_PIPELINE_SHARED_BYTES = 48 * 1024
_DEPENDENCY_WAIT = "ACQBULK"  # cudaGridDependencySynchronize() compiles to this.


def opcode(instruction: ListedInstruction) -> str:
    """Return the opcode with its modifiers, as in LDG.E.128, or "" if there is no disassembly."""
    match = _OPCODE.match(instruction["sass"] or "")
    return match[1] if match else ""


def samples_in(measured: Measures | Kernel, *reasons: str) -> int:
    """Return how many samples of an instruction or a kernel have one of these stall reasons."""
    stalls = measured["stalls"] or {}
    return sum(stalls.get(reason, 0) for reason in reasons)


def metric(measured: Measures | Kernel, name: str) -> int:
    """Return an instruction's or a kernel's count of a SASS metric, or 0 if it was not counted."""
    return (measured["metrics"] or {}).get(name, 0)


@dataclass
class KernelProfile:
    view: SelectedCapture
    entry: Kernel
    devices: Sequence[Device]  # These are the devices of the whole capture.
    weight: float  # This is its share of the working time, or the nearest to it that was measured.
    not_issued_samples: int
    small_grid: SmallGrid | None

    @property
    def has_useful_samples(self) -> bool:
        """Whether it has enough samples to be judged by them, and they show its own work."""
        return (self.entry["samples"] or 0) >= FEW_SAMPLES and not sampled_waiting(self.entry)

    @property
    def most_gain(self) -> float:
        """The share of its time that it can save before DRAM or the tensor cores are at peak."""
        counters = self.entry["counters"]
        busy = (counters["dram_percent"], counters["tensor_percent"]) if counters else (0,)
        return 1 - max(each or 0 for each in busy) / 100

    @property
    def issue_share(self) -> float:
        """The share of its samples in which the warp's scheduler issued an instruction."""
        return max(1 - self.not_issued_samples / (self.entry["samples"] or 1), 0.0)

    def stall_share(self, *reasons: str) -> float | None:
        """Return the share of its samples with these stall reasons, if its samples are useful."""
        if not self.has_useful_samples:
            return None
        return samples_in(self.entry, *reasons) / (self.entry["samples"] or 1)

    def cycle_share(self, cycles: float) -> float:
        """Estimate, without samples, the share of its time that so many cycles of work take."""
        return cycles / (cycles + (self.entry["inst_executed"] or 0) / SCHEDULERS_PER_SM)

    @cached_property
    def instructions(self) -> list[ListedInstruction]:
        """Its disassembly. nvdisasm takes most of a second, so rules try other tests first."""
        return self._listed(disassemble=True)

    def _listed(self, disassemble: bool) -> list[ListedInstruction]:
        found = listings(self.view, [self.entry["name"]], disassemble=disassemble)
        return [each for listing in found for each in listing["instructions"]]

    def local_and_all(self) -> tuple[Measures, Measures]:
        """Sum the measures of the instructions whose bits may be an LDL's or an STL's, and of all.

        CUPTI reports no local memory even for a kernel that spills, so only the cubin can tell.
        """
        local, every = Measured(), Measured()
        for function, counts in read_counts(self.view, names=[self.entry["name"]]).items():
            cubin = open_cubin(self.view.whole, function.crc, function)
            with contextlib.suppress(DamagedCubinError):
                if isinstance(cubin, Cubin) and (code := cubin.functions.get(function.symbol)):
                    is_local = np.isin(counts.offsets, cubin.local_accesses(code))
                    for group, measured in counts.summed(is_local.astype(np.int64)).items():
                        every.add(measured)
                        local.add(measured if group else Measured())
        return local.as_json(), every.as_json()

    @property
    def is_pipeline(self) -> bool:
        """Whether bulk copies feed tensor cores. Such warps wait, and run one thread, by design."""
        if samples_in(self.entry, *_PIPELINE_STALLS):
            return True
        shape = self.entry["shape"]
        if shape and shape["static_shared_bytes"] == shape["dynamic_shared_bytes"] == 0:
            return False
        if any(each["sass"] for each in self.instructions):
            return any(_PIPELINE_OPCODE.match(opcode(each)) for each in self.instructions)
        return shape is not None and (shape["dynamic_shared_bytes"] or 0) > _PIPELINE_SHARED_BYTES

    @property
    def waits_for_earlier_kernel(self) -> bool:
        """Whether many samples lie at its wait for the kernel before it.

        Times show that more cheaply, to sampled_waiting(), so this is for captures that lack them.
        """
        if self.entry["own_ns"] is not None or not self.has_useful_samples:
            return False
        # A stalled warp is sampled at the instruction that it is about to issue.
        waiting = sum(
            each["samples"] or 0
            for before, each in pairwise(self.instructions)
            if _DEPENDENCY_WAIT in (opcode(before), opcode(each))
        )
        return waiting > TOLERABLE_WAIT * (self.entry["samples"] or 0)

    def line_to_blame(self, blame: Blame) -> Location | None:
        """Return the source line whose instructions have the largest part in a defect."""
        if not (self.entry["samples"] or self.entry["inst_executed"]):
            return None
        lines: Counter[tuple[str, int]] = Counter()
        # A rule whose blame needs opcodes has disassembled the kernel already.
        for each in vars(self).get("instructions") or self._listed(disassemble=False):
            if each["file"] is not None and each["line"] is not None:
                lines[each["file"], each["line"]] += blame(each)
        worst = (+lines).most_common(1)
        return {"file": worst[0][0][0], "line": worst[0][0][1]} if worst else None


@dataclass
class Defect:
    """What a rule found in one kernel."""

    kernel: KernelProfile
    title: str
    evidence: str
    advice: str
    waste: float  # This share of the kernel's own time is at stake.
    measures: dict[str, Measure]
    blame: Blame | None = None
    most_gain: float = 0  # The share that a change could save, if that is more than the waste.

    @property
    def weight(self) -> float:
        """The share of the working time that is at stake."""
        return self.waste * self.kernel.weight
