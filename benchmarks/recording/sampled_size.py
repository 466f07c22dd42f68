"""The size on disk of a PC-sampled fine-tune, most of which is the cubins of its libraries."""

from __future__ import annotations

import gpufl
from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.workers import Toolkit, bytes_written, whole_summary
from gpufl.format.cubins import read_cubin

_STEPS = 20


def measure(toolkit: Toolkit) -> list[Measure]:
    title = f"Size on disk, {_STEPS} PC-sampled steps of a fine-tune"
    size = Measure(title, "MB", [Target(c.SAMPLING, 25)])
    with size.noting_absence(c.SAMPLING):
        with c.CONTENDERS[c.SAMPLING].start(toolkit) as worker:
            worker("run", "finetune", _STEPS)
        # A capture that left cubins out would look small.
        sampled = {
            each["name"] for each in whole_summary(worker.output)["kernels"] if each["samples"]
        }
        listings = gpufl.open(worker.output).listings(".")
        listed = {
            each["name"] for each in listings if any(at["sass"] for at in each["instructions"])
        }
        if not sampled or sampled - listed:
            raise MissingError(f"{len(sampled - listed)} of {len(sampled)} kernels have no SASS")
        size.add(c.SAMPLING, bytes_written(worker.output) / 1e6)
        files = list(worker.output.glob("cubins/*"))
        size.notes.append(
            f"All {len(sampled)} sampled kernels have their SASS. The {len(files)} cubins take "
            f"{bytes_written(worker.output / 'cubins') / 1e6:.1f} MB, and "
            f"{sum(len(read_cubin(file)) for file in files) / 1e6:.0f} MB when unpacked."
        )
    return [size]
