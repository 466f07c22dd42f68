"""How much PC sampling slows a training step.

One process at a time can sample a GPU. So the samplers follow each other, and each takes turns with
the processes that have no profiler.
"""

from __future__ import annotations

import contextlib
import itertools

from benchmarks import contenders as c
from benchmarks.figures import Measure, Target
from benchmarks.overhead import STEPS, WORKLOADS, next_slice, time_slice, warm_up
from benchmarks.workers import Toolkit, Worker, whole_summary

_SAMPLERS = [c.SAMPLING_FLOOR, c.SAMPLING]


def _samples(name: str, worker: Worker) -> int:
    if name != c.SAMPLING:
        return int(worker("floor_counts")[0])
    worker.close()
    sampling = whole_summary(worker.output)["sampling"]
    return sampling["total"] if sampling else 0


def measure(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    targets = [Target(c.SAMPLING, 1.02, c.BARE), Target(c.SAMPLING, 1.02, c.SAMPLING_FLOOR)]
    measures = {
        step: Measure(f"PC sampling: {WORKLOADS[step].title}", WORKLOADS[step].unit, targets)
        for step in STEPS
    }
    missing = measures[STEPS[1]].missing = measures[STEPS[0]].missing
    with contextlib.ExitStack() as stack:
        bare, samplers = (
            [
                (name, stack.enter_context(c.CONTENDERS[name].start(toolkit)))
                for name in names * copies
            ]
            for names in ([c.BARE], _SAMPLERS)
        )
        for _, worker in bare + samplers:
            worker.begin("import_torch")
        for _, worker in bare:
            warm_up(worker, STEPS)
        controls = itertools.cycle(bare)
        for name, worker in samplers:
            with measures[STEPS[0]].noting_absence(name), worker:
                warm_up(worker, STEPS)
                for step in STEPS * rounds:
                    for _ in range(WORKLOADS[step].slices):
                        work = next_slice(step)
                        for each in (next(controls), (name, worker)):
                            time_slice(measures[step], work, *each)
                if not _samples(name, worker):
                    missing[name] = "it got no samples"
    return list(measures.values())
