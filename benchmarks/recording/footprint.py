"""What a capture costs apart from slower launches: the wait at its end, disk and memory."""

from __future__ import annotations

from pathlib import Path

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.workers import (
    Toolkit,
    Worker,
    bytes_written,
    count_launches,
    under_gpufl,
    under_nsys,
)

_MILLION = 1_000_000
_STEPS = 80
_STORM = 500_000


def measure(toolkit: Toolkit, rounds: int) -> list[Measure]:
    leaving = Measure(
        "Leaving a capture: gpufl after 1 million kernels, torch.profiler with its export",
        "ns a kernel",
        [Target(c.GPUFL, 1 / 100, c.TORCH_PROFILER)],
    )
    step = Measure(
        "Size on disk, launch-bound step", "B a kernel", [Target(c.GPUFL, 1 / 20, c.TORCH_PROFILER)]
    )
    with Worker(toolkit) as ours, Worker(toolkit) as theirs:
        storm = _storm_size(toolkit)
        memory = _memory(ours)
        for number in range(rounds):
            with leaving.noting_absence(c.TORCH_PROFILER):
                theirs("run", "launch_bound", 2)
                trace = theirs.output.with_name(f"trace{number}")
                theirs("enter_torch_profiler", f"{trace}.json")
                theirs("run", "launch_bound", _STEPS)
                seconds = theirs("leave")
                if not (kernels := Path(f"{trace}.json").read_text().count('"cat": "kernel"')):
                    raise MissingError("its trace has no kernel")
                leaving.add(c.TORCH_PROFILER, seconds * 1e9 / kernels)
                step.add(c.TORCH_PROFILER, bytes_written(trace) / kernels)
            with leaving.noting_absence(c.GPUFL):
                capture, seconds = _capture(ours, f"storm{number}", "threads", _MILLION)
                leaving.add(c.GPUFL, seconds * 1e9 / count_launches(capture))
        if why := leaving.missing.get(c.TORCH_PROFILER):
            step.missing[c.TORCH_PROFILER] = why
        with step.noting_absence(c.GPUFL):
            ours("run", "launch_bound", 2)
            capture, _ = _capture(ours, "step", "launch_bound", _STEPS)
            step.add(c.GPUFL, bytes_written(capture) / count_launches(capture))
    return [leaving, storm, step, memory]


def _capture(worker: Worker, name: str, workload: str, count: int) -> tuple[Path, float]:
    capture = worker.output.with_name(name)
    worker("enter_gpufl", {"output": str(capture)})
    worker("run", workload, count)
    return capture, worker("leave")


def _storm_size(toolkit: Toolkit) -> Measure:
    size = Measure("Size on disk, empty kernels", "B a kernel", [Target(c.GPUFL, 1, c.NSYS)])
    for name, wrapper in ((c.NSYS, under_nsys), (c.GPUFL, under_gpufl)):
        with size.noting_absence(name):
            with Worker(toolkit, wrapper()) as worker:
                worker("run", "storm", _STORM)
            size.add(name, bytes_written(worker.output) / _STORM)
            for file in worker.output.parent.glob("output.*"):
                size.notes.append(f"{name} wrote a {file.suffix} file.")
    return size


def _memory(worker: Worker) -> Measure:
    first, last = "after 1 million", "after 10 million"
    memory = Measure(
        "Memory added to the process by graph kernels", "MiB", [Target(last, 1.25, first)]
    )
    with memory.noting_absence(last):
        worker("run", "graph", 1000)
        before = worker("resident_mib")
        worker("enter_gpufl", {"output": str(worker.output)})
        for name, count in ((first, _MILLION), (last, 9 * _MILLION)):
            worker("run", "graph", count)
            memory.add(name, worker("resident_mib") - before)
        worker("leave")
        if (kernels := count_launches(worker.output)) != 10 * _MILLION:
            raise MissingError(f"its capture has {kernels:,} kernels")
    return memory
