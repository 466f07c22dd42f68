"""The time and memory of `gpufl export` to Perfetto's and Chrome's formats."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.figures import Measure, Target
from benchmarks.reading.timing import run_python
from benchmarks.simulated.captures import (
    KERNELS_PER_STEP,
    Batch,
    storm,
    training,
    training_stacks,
    whole_steps,
    write_capture,
)
from gpufl.format.writing.capture import Values

_KERNELS, _RANKS, _STACKS, _RANGE_NAMES = 3_000_000, 64, 10_000, 300_000
_FORMATS = ("perfetto", "chrome")
_SECONDS_A_KERNEL, _MOST_MIB = 1e-6, 512


def _export(scratch: Path, capture: str, form: str, output: str = "trace") -> tuple[float, float]:
    """Return the seconds and the peak memory. No earlier file is left for the export to delete."""
    command = ["-m", "gpufl", "export", capture, "--format", form, "-o", output]
    seconds, peak, _ = run_python(scratch, command)
    (scratch / "trace").unlink(missing_ok=True)
    return seconds, peak


def _check(scratch: Path) -> None:
    """Check that a trace has every kernel and its arrow. This also warms the bytecode cache."""
    write_capture(scratch / "small", {None: training(KERNELS_PER_STEP)})
    command = ["-m", "gpufl", "export", "small", "--format", "chrome", "-o", "-"]
    events = json.loads(run_python(scratch, command)[2])["traceEvents"]
    kernels = sum(each.get("cat") == "kernel" for each in events)
    arrows = sum(each["ph"] == "f" for each in events)
    if not arrows >= kernels == KERNELS_PER_STEP:
        raise RuntimeError(f"{KERNELS_PER_STEP} kernels gave {kernels} and {arrows} arrows.")


def _kernels(scratch: Path, rounds: int, scale: float) -> Iterator[Measure]:
    ranks = max(round(_RANKS * scale), 2)
    each_rank = whole_steps(_KERNELS * scale / ranks)
    kernels, stacks = whole_steps(_KERNELS * scale), training_stacks(whole_steps(_STACKS * scale))
    captures = {"one process": "training", "graph replays": "graph", f"{ranks} ranks": "ranks"}
    write_capture(scratch / "training", {None: training(kernels, stacks=stacks)}, stacks)
    write_capture(scratch / "graph", {None: training(kernels, in_graph=True)})
    by_rank: dict[int | None, Iterator[Batch]] = {
        rank: training(each_rank, rank, stacks=stacks) for rank in range(ranks)
    }
    write_capture(scratch / "ranks", by_rank, stacks)

    title = f"Trace of {kernels:,} kernels"
    times, memory = Measure(f"{title}: time", "s"), Measure(f"{title}: peak memory", "MiB")
    for about, capture in captures.items():
        for form in _FORMATS:
            name = f"{form}, {about}"
            times.targets.append(Target(name, kernels * _SECONDS_A_KERNEL))
            memory.targets.append(Target(name, _MOST_MIB))
            for _ in range(rounds):
                seconds, peak = _export(scratch, capture, form)
                times.add(name, seconds)
                memory.add(name, peak)
    times.notes.append("Each is a whole command, which reads the capture and writes a file.")
    for form in _FORMATS:
        for _ in range(rounds):
            times.add(
                f"{form}, one process, to /dev/null",
                _export(scratch, "training", form, "/dev/null")[0],
            )
    yield from (times, memory)

    write_capture(scratch / "large", {None: training(10 * kernels, stacks=stacks)}, stacks)
    title = f"Trace of {10 * kernels:,} kernels"
    limit_s = 10 * kernels * _SECONDS_A_KERNEL
    times = Measure(f"{title}: time", "s", [Target(form, limit_s) for form in _FORMATS])
    memory = Measure(f"{title}: peak memory", "MiB", [Target(f, _MOST_MIB) for f in _FORMATS])
    for form in _FORMATS:
        seconds, peak = _export(scratch, "large", form, "/dev/null")
        times.add(form, seconds)
        memory.add(form, peak)
    times.notes.append("Each is timed once, and its output is thrown away.")
    yield from (times, memory)


def _named_ranges(count: int) -> Iterator[Batch]:
    """Put each launch of a storm in a range with a name of its own, as a server names requests."""
    done = 0
    for batch in storm(count):
        yield batch
        if batch.table == "host_calls":
            order = np.arange(len(batch.template))
            names = [f"request {(done + at) * 2654435761 % 2**32:08x}" for at in order.tolist()]
            thread = int(np.asarray(batch.templates["thread"])[0])
            templates: dict[str, Values] = {"name": names, "thread": [thread] * len(names)}
            times = batch.start_ns - 100, batch.end_ns + 100
            yield Batch("ranges", templates, order, *times, {"range_id": done + order + 1})
            done += len(names)


def _range_names(scratch: Path, rounds: int, scale: float) -> Measure:
    count = round(_RANGE_NAMES * scale)
    write_capture(scratch / "names", {None: _named_ranges(count)})
    title = f"Trace with {count:,} distinct range names"
    times = Measure(title, "s", [Target("perfetto", 1, "chrome")])
    for _ in range(rounds):
        for form in reversed(_FORMATS):
            times.add(form, _export(scratch, "names", form)[0])
    return times


def measure(scratch: Path, rounds: int, scale: float = 1.0) -> Iterator[Measure]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        own = Path(folder).absolute()
        _check(own)
        yield from _kernels(own, rounds, scale)
        yield _range_names(own, 3 * rounds, scale)
