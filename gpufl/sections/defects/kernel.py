"""What the passes measured of one kernel, and a defect found in it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from gpufl.format.directory import StoredCapture
from gpufl.sections import lines as source
from gpufl.sections.defects import stack
from gpufl.sections.samples.totals import FEW_SAMPLES, TOLERABLE_WAIT, sampled_waiting

Instruction = Mapping[str, Any]
Blame = Callable[[Instruction], float]

# Waits for global and local memory: for data, and for room in the queues that lead there.
MEMORY_STALLS = ("long_scoreboard", "lg_throttle", "tex_throttle", "drain")
SHARED_STALLS = ("short_scoreboard", "mio_throttle")

_OPCODE = re.compile(r"\s*(?:@!?\w+\s+)?([\w.]+)")
_PIPELINE_OPCODE = re.compile(r"UTMA|UBLK|\w*GMMA|UTC\w*MMA")
_PIPELINE_STALLS = ("warpgroup_arrive", "gmma")
_PIPELINE_SHARED_BYTES = 48 * 1024
_DEPENDENCY_WAIT = "ACQBULK"  # what cudaGridDependencySynchronize() compiles to


def opcode(instruction: Instruction) -> str:
    """With its modifiers, as in LDG.E.128. Empty where there is no disassembly."""
    match = _OPCODE.match(instruction["sass"] or "")
    return match[1] if match else ""


def _instructions(listings: Sequence[Mapping[str, Any]]) -> list[Instruction]:
    return [each for listing in listings for each in listing["instructions"]]


@dataclass
class Kernel:
    stored: StoredCapture
    entry: Mapping[str, Any]  # of the summary
    devices: Sequence[Mapping[str, Any]]  # of the whole capture
    weight: float  # its share of the working time, or the nearest to it that was measured
    not_issued_samples: int

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def own_ns(self) -> int | None:
        own_ns: int | None = self.entry["own_ns"]
        return own_ns

    @property
    def sampled(self) -> bool:
        """Whether it has enough samples to be judged by them, and they show its own work."""
        return (self.entry["samples"] or 0) >= FEW_SAMPLES and not sampled_waiting(self.entry)

    @property
    def shape(self) -> Mapping[str, Any]:
        return self.entry.get("shape") or {}

    @property
    def issuing(self) -> float:
        """The share of its samples, if it has any, in which the warp's scheduler issued."""
        return float(max(1 - self.not_issued_samples / self.entry["samples"], 0))

    def metric(self, name: str) -> int | None:
        return (self.entry["metrics"] or {}).get(name)

    def stalled(self, *reasons: str) -> float | None:
        """The share of its samples in these states."""
        if not self.sampled:
            return None
        stalls = self.entry["stalls"]
        return float(sum(stalls.get(reason, 0) for reason in reasons) / self.entry["samples"])

    def busy_with(self, cycles: float) -> float:
        """The share of an SM's time that `cycles` of work make beside issuing, at 4 a cycle."""
        return float(cycles / (cycles + self.entry["inst_executed"] / 4))

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Runs nvdisasm, so rules try their other tests first."""
        return _instructions(source.listings(self.stored, [self.name]))

    @cached_property
    def _without_sass(self) -> list[dict[str, Any]]:
        return source.listings(self.stored, [self.name], disassemble=False)

    @property
    def may_have_stack(self) -> bool:
        codes = ((each["cubin_crc"], each["symbol"]) for each in self._without_sass)
        return any(stack.may_have_stack(self.stored, *code) for code in codes)

    @property
    def disassembled(self) -> bool:
        return any(each["sass"] for each in self.instructions)

    @property
    def is_pipeline(self) -> bool:
        """Whether bulk copies feed tensor cores. Such warps wait, and run one thread, by design."""
        if any(map((self.entry["stalls"] or {}).get, _PIPELINE_STALLS)):
            return True
        if self.shape.get("static_shared_bytes") == self.shape.get("dynamic_shared_bytes") == 0:
            return False
        if self.disassembled:
            return any(_PIPELINE_OPCODE.match(opcode(each)) for each in self.instructions)
        return bool((self.shape.get("dynamic_shared_bytes") or 0) > _PIPELINE_SHARED_BYTES)

    @property
    def sampled_at_its_wait(self) -> bool:
        """Whether its SASS shows what sampled_waiting() reads from times, where there are none."""
        if self.own_ns is not None or not self.sampled:
            return False
        # A stalled warp is sampled at the instruction that it is about to issue.
        waiting = sum(
            each["samples"] or 0
            for before, each in pairwise(self.instructions)
            if _DEPENDENCY_WAIT in (opcode(before), opcode(each))
        )
        return bool(waiting > TOLERABLE_WAIT * self.entry["samples"])

    def location(self, blame: Blame) -> dict[str, Any] | None:
        """The line whose instructions are most to blame."""
        if not self.entry["lines"]:
            return None
        lines: Counter[tuple[str, int]] = Counter()
        for each in vars(self).get("instructions") or _instructions(self._without_sass):
            if each["line"] is not None:
                lines[each["file"], each["line"]] += int(blame(each))
        worst = (+lines).most_common(1)
        return {"file": worst[0][0][0], "line": worst[0][0][1]} if worst else None


@dataclass
class Defect:
    kind: str
    kernel: Kernel
    waste: float  # the share of the kernel's own time that is at stake
    evidence: str
    measures: dict[str, Any]
    blame: Blame | None = None

    @property
    def weight(self) -> float:
        return self.waste * self.kernel.weight
