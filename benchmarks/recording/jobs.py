"""What the default capture costs two real jobs, against peers that take no stacks.

Each profiler records its process from the first use of the GPU, over the same number of steps. It
is then charged for its stop, which lasts until its file is written and its process has ended.
"""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Iterator

from benchmarks import contenders as c
from benchmarks.figures import Measure, Target
from benchmarks.overhead import WORKLOADS, Pool
from benchmarks.workers import Toolkit

_NAMES = (c.BARE, c.FLOOR, c.GPUFL, c.NSYS, c.TORCH_PROFILER)
_TARGETS = [Target(c.GPUFL, 1, c.NSYS), Target(c.GPUFL, 1, c.TORCH_PROFILER)]


def measure(toolkit: Toolkit, rounds: int, copies: int) -> Iterator[Measure]:
    with contextlib.ExitStack() as stack:
        pool = Pool(stack)
        pool.start(toolkit, dict.fromkeys(_NAMES, ("training",)), copies)
        # The GPU sets the pace of decoding, so its processes differ less.
        pool.start(toolkit, dict.fromkeys(_NAMES, ("decode",)), math.ceil(copies / 2))
        pool.for_each(lambda process: process.worker("import_for", *process.workloads))
        pool.warm_up()
        pool.take_turns(rounds)
        pool.stop(timed=True)
    for workload, running in pool.with_targets(_TARGETS).items():
        stops = {each.worker.number: each.stop_s for each in pool.live}
        yield from (running, *with_stop(workload, running, stops))


def with_stop(workload: str, running: Measure, stops: dict[int, float]) -> list[Measure]:
    """`stops` has the seconds that each process took to stop, by the process's number."""
    spec = WORKLOADS[workload]
    alone = Measure("Its stop, with the process's exit", "s", missing=running.missing)
    whole = Measure("", spec.unit, running.targets, missing=running.missing)
    units = 0
    for name in (name for name in running.values if name not in running.missing):
        slices = list(zip(running.processes[name], running.values[name], strict=True))
        for process in sorted(set(running.processes[name])):
            own = [value for each, value in slices if each == process]
            units = len(own) * (spec.lead_in + spec.units)
            alone.add(name, stops[process])
            # A mean, unlike a median, also holds the stalls that come only now and then.
            whole.add(name, statistics.mean(own) + stops[process] * spec.per_second / units)
    whole.title = f"{spec.title}, with the stop spread over all {units}"
    return [alone, whole]
