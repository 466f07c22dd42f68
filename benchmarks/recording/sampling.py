"""How much PC sampling slows a job, and how much host memory it adds.

One process at a time can sample a GPU, so the contenders cannot take turns. They are many
short-lived forks of one parent, which follow each other. A change in the machine's speed is taken
out by timing a piece of host code right after each slice.
"""

from __future__ import annotations

import os
import statistics
import time
from collections import defaultdict
from typing import NamedTuple

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.overhead import WORKLOADS
from benchmarks.recording.sample_buffer import kept_samples
from benchmarks.workers import Fork, Toolkit, Worker, under_gpufl, whole_summary

# This order cancels a steady drift. The samplers come more often, since their target is narrow.
_ORDER = (c.BARE, c.SAMPLING_FLOOR, c.SAMPLING, c.SAMPLING, c.SAMPLING_FLOOR)
_OURS = (c.SAMPLING, c.SAMPLING_LESS)
_MOST_MIB, _MOST_OF_FLOOR = 256, 1.02
_SETTLING_S = 0.2  # The first samples and cubins are stored within this time.


class _Work(NamedTuple):
    units: int  # A slice has so many.
    slices: int  # A process runs so many.
    host_bound: bool = True
    program: str | None = None  # If set, the memory is taken after this work, under this name.


_WORK = {
    "storm": _Work(500, 30, program="a small program"),
    "launch_bound": _Work(1, 50, program="PyTorch's launch-bound step"),
    "gemm_bound": _Work(4, 3, host_bound=False),
}


class _Slice(NamedTuple):
    contender: str
    process: int
    seconds: float  # This is for one unit.
    reference_seconds: float


class _Results:
    def __init__(self) -> None:
        self.slices: dict[str, list[_Slice]] = defaultdict(list)
        self.resident_mib: dict[str, list[tuple[str, float]]] = defaultdict(list)

    def run(self, name: str, fork: Worker) -> None:
        cores = sorted(os.sched_getaffinity(0))[-2:]
        for workload, work in _WORK.items():
            fork("run", workload, 2 * work.units)
            time.sleep(_SETTLING_S if work.program else 0)
            fork("place", cores)
            for times in fork("run_beside_reference", workload, work.units, work.slices):
                self.slices[workload].append(_Slice(name, fork.number, *times))
            fork("place", [])
            self.resident_mib[workload].append((name, fork("resident_mib")))

    def times(self, workload: str) -> Measure:
        spec, slices = WORKLOADS[workload], self.slices[workload]
        targets = [Target(c.SAMPLING, _MOST_OF_FLOOR, c.SAMPLING_FLOOR)]
        measure = Measure(f"PC sampling: {spec.title}", spec.unit, targets)
        usual = statistics.median(each.reference_seconds for each in slices)
        for each in slices:
            pace = usual / each.reference_seconds if _WORK[workload].host_bound else 1
            measure.add(each.contender, each.seconds * pace * spec.per_second, each.process)
        return measure

    def memory(self, workload: str) -> Measure:
        title = f"Host memory that PC sampling adds to {_WORK[workload].program}"
        measure = Measure(title, "MiB", [Target(name, _MOST_MIB) for name in _OURS])
        residents = self.resident_mib[workload]
        bare = statistics.median(mib for name, mib in residents if name == c.BARE)
        for name, mib in residents:
            if name != c.BARE:
                measure.add(name, mib - bare)
        return measure


def measure(toolkit: Toolkit, rounds: int) -> list[Measure]:
    results, names = _Results(), (*_ORDER * rounds, c.SAMPLING_LESS)
    floor = toolkit.injecting("sampling_floor")
    wrapper = under_gpufl("--pass", "pcsampling")
    with Worker(toolkit, wrapper, LD_LIBRARY_PATH=toolkit.library_path) as parent:
        parent("import_torch")
        for name in names:
            with Fork(parent, profiled=name in _OURS) as fork:
                if name == c.SAMPLING_FLOOR:
                    fork("set_variables", floor)
                if name == c.SAMPLING_LESS:
                    fork("set_variables", {"GPUFL_SAMPLING_PERIOD": str(c.LONGER_PERIOD)})
                results.run(name, fork)
                if name == c.SAMPLING_FLOOR and not fork("floor_counts")[0]:
                    raise MissingError("the floor got no samples")
                fork.begin("end_at_once")
            parent("await_forks")
    # A sampler that loses samples, or a process that it never reached, would look cheap.
    kept_samples(parent)
    if len(whole_summary(parent.output)["processes"]) != sum(name in _OURS for name in names):
        raise MissingError("gpufl did not record exactly the processes that it was given")
    memory = [results.memory(workload) for workload, work in _WORK.items() if work.program]
    return [*map(results.times, _WORK), *memory]
