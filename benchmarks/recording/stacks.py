"""What stacks and operators cost, and whether their totals agree with torch.profiler's."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path

import pyarrow.compute as pc

import gpufl
from benchmarks import contenders as c
from benchmarks import overhead
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.recording.profiler_stacks import Place, place_of, totals_by_place
from benchmarks.workers import Toolkit, Worker, bytes_written, count_launches, whole_summary

_ENTRIES: overhead.Entries = {
    **dict.fromkeys([c.BARE, c.GPUFL_NO_STACKS, c.GPUFL], ("launch_bound", "storm")),
    **dict.fromkeys([c.GPUFL_OPS, c.TORCH_STACKS, c.TORCH_SHAPES], ("launch_bound",)),
    c.PROTON_PYTHON: ("launch_bound",),
}
_TARGETS = [
    Target(c.GPUFL, 1, c.TORCH_STACKS),
    Target(c.GPUFL, 1, c.PROTON_PYTHON),
    Target(c.GPUFL_OPS, 1.2, c.GPUFL_NO_STACKS),
    Target(c.GPUFL_OPS, 1, c.TORCH_SHAPES),
]
_STEPS_FOR_SIZE, _STEPS_FOR_TOTALS = 300, 5
_STEPS_FOR_SAMPLER, _SECONDS_UNTIL_IDLE = 20, 3
_LEAST_SHARE = 0.01  # The totals of smaller places differ by more than 2% from run to run.


def measure(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    times = overhead.measure(toolkit, rounds, copies, _ENTRIES, _TARGETS)
    times["launch_bound"].targets.insert(0, Target(c.GPUFL, 1.03, c.GPUFL_NO_STACKS))
    with Worker(toolkit) as worker:
        return [*times.values(), _size(worker), _sampler(worker, rounds), *_agreement(worker)]


def _capture(worker: Worker, name: str, workload: str, count: int, stacks: bool = True) -> Path:
    capture = worker.output.with_name(name)
    worker("run", workload, 2)
    worker("enter_gpufl", {"output": str(capture), "stacks": stacks})
    worker("run", workload, count)
    worker("leave")
    return capture


def _size(worker: Worker) -> Measure:
    added = "added by stacks and samples"
    size = Measure("Size on disk, launch-bound step", "B a kernel", [Target(added, 4)])
    with size.noting_absence(added):
        for name, stacks in ((c.GPUFL_NO_STACKS, False), (c.GPUFL, True)):
            capture = _capture(worker, f"size{stacks}", "launch_bound", _STEPS_FOR_SIZE, stacks)
            size.add(name, bytes_written(capture) / count_launches(capture))
        size.add(added, size.median(c.GPUFL) - size.median(c.GPUFL_NO_STACKS))
    return size


def _sampler(worker: Worker, rounds: int) -> Measure:
    """This is also what a step would lose if the sampler had to share the step's core."""
    share = Measure("CPU time of the host sampler", "% of a core")
    with share.noting_absence("launch_bound"):
        worker("enter_gpufl", {"output": str(worker.output.with_name("sampler"))})
        worker("run", "host_bound", 2)
        for _ in range(rounds):
            for workload in ("launch_bound", "host_bound"):
                share.add(workload, 100 * worker("sampler_share", workload, _STEPS_FOR_SAMPLER))
        worker("run", "idle", _SECONDS_UNTIL_IDLE)
        share.add("idle", 100 * worker("sampler_share", "idle", 1))
        worker("leave")
    return share


def _agreement(worker: Worker) -> list[Measure]:
    lineless = Measure("GPU time with no line, transformer", "%", [Target(c.GPUFL, 1)])
    worst = "the largest difference"
    difference = Measure(
        "Kernel time by function and direction, against torch.profiler", "%", [Target(worst, 2)]
    )
    with lineless.noting_absence(c.GPUFL), difference.noting_absence(worst):
        capture = _capture(worker, "totals", "transformer", _STEPS_FOR_TOTALS)
        lineless.add(c.GPUFL, _percent_without_line(capture))
        trace = worker.output.with_name("stacks.json")
        worker("enter_torch_profiler", str(trace), {"with_stack": True})
        worker("run", "transformer", _STEPS_FOR_TOTALS)
        worker("leave")
        ours, theirs = _totals(capture), totals_by_place(json.loads(trace.read_text()))
        large = [each for each, ns in theirs.items() if ns >= _LEAST_SHARE * theirs.total()]
        if not large:
            raise MissingError("torch.profiler's trace has no kernel with a stack")
        percents = {each: 100 * abs(ours[each] / theirs[each] - 1) for each in large}
        place = max(percents, key=percents.__getitem__)
        difference.add(worst, percents[place])
        share = sum(theirs[each] for each in large) / ours.total()
        difference.notes.append(f"{len(large)} places hold {share:.1%} of the time. Worst: {place}")
    return [lineless, difference]


def _percent_without_line(path: Path) -> float:
    whole_summary(path)
    capture = gpufl.open(path)
    tables = (capture.kernels, capture.memcpys, capture.memsets)
    total = sum(pc.sum(each["duration_ns"]).as_py() or 0 for each in tables)
    lineless = (each.filter(pc.field("line").is_null())["duration_ns"] for each in tables)
    return float(100 * sum(pc.sum(each).as_py() or 0 for each in lineless) / total)


def _totals(path: Path) -> Counter[Place]:
    """Sum the kernels' durations as totals_by_place() does, since it knows no lines."""
    capture, totals = gpufl.open(path), Counter[Place]()
    frames = {frame["frame_id"]: frame for frame in capture.frames.to_pylist()}
    for kernel in capture.kernels.select(["call_site", "backward", "duration_ns"]).to_pylist():
        frame = frames.get(kernel["call_site"])
        while frame and frame["kind"] != "python":
            frame = frames.get(frame["parent_id"])
        if frame:
            place = place_of(frame["file"], frame["name"], kernel["backward"])
            totals[place] += kernel["duration_ns"]
    return totals
