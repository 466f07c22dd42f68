"""How soon each tool has the instruction counts of every distinct kernel of a training step.

The time runs from the program's first use of the GPU, since importing PyTorch takes longer than all
the rest and is the same for each.
"""

from __future__ import annotations

import contextlib
import time

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.workers import Toolkit, Worker, whole_summary

_TOOLS = (c.BARE, c.COUNTING_FLOOR, c.SASS, c.NCU)


def _coverage(name: str, worker: Worker) -> str:
    if name == c.COUNTING_FLOOR:
        if "counts add up to" not in worker.printed():
            raise MissingError("it counted nothing")
        return "The floor has CUPTI count the same, and stores nothing."
    if name == c.NCU:
        launches = kernels = worker.printed().count("==PROF== Profiling")
    else:
        summary = whole_summary(worker.output)
        kernels = len(summary["kernels"])
        launches = sum(kernel["sass_launches"] or 0 for kernel in summary["kernels"])
    if not launches:
        raise MissingError("it counted nothing")
    return f"{name} counted {launches} launches of {kernels} kernels."


def measure(toolkit: Toolkit, rounds: int) -> list[Measure]:
    target = Target(c.SASS, 1 / 5, c.NCU)
    whole = Measure("Instruction counts for a step: until the tool has exited", "s", [target])
    within = Measure("Of that, the step itself, in which kernels are patched", "s")
    with contextlib.ExitStack() as stack:
        workers = []
        for name in _TOOLS * rounds:
            with whole.noting_absence(name):
                workers.append((name, stack.enter_context(c.CONTENDERS[name].start(toolkit))))
                workers[-1][1].begin("import_torch")
        for name, worker in workers:
            with whole.noting_absence(name):
                worker("resident_mib")  # This waits for the import, which would disturb the timing.
        for name, worker in workers:
            with whole.noting_absence(name):
                began = time.perf_counter()
                within.add(name, worker("run", "launch_bound", 1))
                worker.close()
                whole.add(name, time.perf_counter() - began)
                if name != c.BARE and (note := _coverage(name, worker)) not in whole.notes:
                    whole.notes.append(note)
    return [whole, within]
