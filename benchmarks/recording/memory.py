"""What the memory pass costs beside PyTorch's own history, and what the default's peaks cost."""

from __future__ import annotations

from benchmarks import contenders as c
from benchmarks import overhead
from benchmarks.figures import Measure, Target
from benchmarks.workers import Toolkit, Worker

_ENTRIES: overhead.Entries = {
    **dict.fromkeys([c.BARE, c.GPUFL, c.MEMORY], ("launch_bound", "tensors")),
    **dict.fromkeys([c.TORCH_HISTORY, c.GPUFL_AND_HISTORY], ("launch_bound",)),
}


def measure(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    times = overhead.measure(toolkit, rounds, copies, _ENTRIES, [])
    step, tensor = times["launch_bound"], times["tensors"]
    step.targets += [
        Target(c.MEMORY, 1.1, c.GPUFL),
        Target(c.MEMORY, 1, c.GPUFL_AND_HISTORY),
        Target(c.MEMORY, 1, c.TORCH_HISTORY),
    ]
    # The default cannot be turned off, and is too cheap to show in a step. So its cost is that of
    # one tensor, with no kernel, times the step's tensors.
    share = Measure("The default's peaks, launch-bound step", "% of a step", [Target(c.GPUFL, 1)])
    if step.missing or tensor.missing:
        return [step, tensor]
    with share.noting_absence(c.GPUFL), Worker(toolkit) as worker:
        worker("run", "launch_bound", 1)
        count = worker("tensors_of", "launch_bound")
        added_us = count * (tensor.median(c.GPUFL) - tensor.median(c.BARE))
        share.add(c.GPUFL, added_us / 10 / step.median(c.BARE))
        share.notes.append(f"A step allocates {count:,} tensors.")
    return [step, tensor, share]
