"""The memory and time of the report, the page, the tables and `diff` on 30 million kernels."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.figures import Measure, Target
from benchmarks.reading.timing import run_python
from benchmarks.simulated.captures import (
    KERNELS_PER_STEP,
    Batch,
    training,
    training_stacks,
    write_capture,
)

_STEPS, _RANKS, _KINDS_OF_STEP = 15_000, 128, 5
_MOST_MIB = 512
_COMMANDS = {
    "report": "report capture -o report.txt",
    "HTML": "report capture -o page.html",
    "Parquet": "export capture --format parquet -o tables",
    "CSV": "export capture --format csv --table kernels -o /dev/null",
    "diff": "diff capture capture -o diff.json",
}


def _check(scratch: Path, kernels: int) -> None:
    """Check that the outputs were made of every kernel."""
    exported = pq.read_metadata(scratch / "tables" / "kernels.parquet").num_rows
    compared = json.loads((scratch / "diff.json").read_text())["total"]["launches"]["after"]
    if {exported, compared} != {kernels}:
        raise RuntimeError(f"{kernels} kernels gave {exported} rows and {compared} launches.")
    if 'id="timeline-data"' not in (scratch / "page.html").read_text():
        raise RuntimeError("The page has no timeline.")


def measure(scratch: Path, scale: float = 1.0) -> list[Measure]:
    steps, ranks = max(round(_STEPS * scale), 1), max(round(_RANKS * scale), 2)
    kernels, each_rank = (count * KERNELS_PER_STEP for count in (steps, -(-steps // ranks)))
    stacks = training_stacks(min(_KINDS_OF_STEP, steps) * KERNELS_PER_STEP)
    jobs: dict[str, dict[int | None, Iterator[Batch]]] = {
        "one process": {None: training(kernels, stacks=stacks)},
        "graph replays": {None: training(kernels, in_graph=True, stacks=stacks)},
        f"{ranks} ranks": {rank: training(each_rank, rank, stacks=stacks) for rank in range(ranks)},
    }
    title = f"Outputs of {kernels:,} kernels"
    memory, times = Measure(f"{title}: peak memory", "MiB"), Measure(f"{title}: time", "s")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        own = Path(folder).absolute()
        for about, by_rank in jobs.items():
            write_capture(own / "capture", by_rank, stacks)
            for output, command in _COMMANDS.items():
                name, words = f"{output}, {about}", ["-m", "gpufl", *command.split()]
                seconds, peak, _ = run_python(own, words, whole_tree=len(by_rank) > 1)
                times.add(name, seconds)
                memory.add(name, peak)
                memory.targets.append(Target(name, _MOST_MIB))
            _check(own, kernels if len(by_rank) == 1 else ranks * each_rank)
            shutil.rmtree(own / "capture")
    memory.notes.append("For ranks, this is the summed PSS, whose sampling slows the command.")
    times.notes.append("Each command runs once. `diff` reads the capture as both of its sides.")
    return [memory, times]
