"""Measures what gpufl costs, beside its peers, and prints medians, quartiles and ratios."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from benchmarks import (
    counters,
    instruction_counts,
    monitor_cost,
    start_up,
    telemetry_cost,
)
from benchmarks.figures import Measure, MissingError, lines
from benchmarks.reading import export_speed, import_speed, large_outputs, report_speed
from benchmarks.recording import (
    dormant,
    footprint,
    hooks,
    jobs,
    light_mode,
    memory,
    sample_buffer,
    sampled_size,
    sampling,
    stacks,
    tracing,
)
from benchmarks.workers import Toolkit


class _Run:
    """Holds the settings, and what several parts need."""

    def __init__(self, scratch: Path, rounds: int, copies: int) -> None:
        self.scratch, self.rounds, self.copies = scratch, rounds, copies
        # Fewer rounds do for the parts that take seconds, and whose contenders differ severalfold.
        self.few_rounds = math.ceil(rounds / 3)
        self.steps: Measure | None = None

    @cached_property
    def toolkit(self) -> Toolkit:
        toolkit = Toolkit.build(self.scratch)
        print(toolkit.card)
        return toolkit

    def dormant(self, names: Sequence[str]) -> list[Measure]:
        # Forks cost little, and these targets are the narrowest.
        by_workload = dormant.measure(self.toolkit, self.rounds, 2 * self.copies, names)
        self.steps = by_workload["launch_bound"]
        return list(by_workload.values())


PARTS: dict[str, Callable[[_Run], Iterable[Measure]]] = {
    "launches": lambda run: tracing.measure_launches(run.toolkit, run.rounds, run.copies),
    "overhead": lambda run: tracing.measure_steps(run.toolkit, run.rounds, run.copies),
    "jobs": lambda run: jobs.measure(run.toolkit, run.rounds, run.copies),
    "detached": lambda run: run.dormant(dormant.DETACHED),
    "dormant": lambda run: run.dormant(dormant.BY_DEFAULT),
    "hooks": lambda run: hooks.measure(run.toolkit),
    "stacks": lambda run: stacks.measure(run.toolkit, run.rounds, run.copies),
    "memory": lambda run: memory.measure(run.toolkit, run.few_rounds, run.copies),
    "light": lambda run: light_mode.measure(run.toolkit, run.rounds, run.steps),
    "sampling": lambda run: sampling.measure(run.toolkit, run.rounds),
    "sample-buffer": lambda run: sample_buffer.measure(run.toolkit),
    "footprint": lambda run: footprint.measure(run.toolkit, run.few_rounds),
    "cubins": lambda run: sampled_size.measure(run.toolkit),
    "counts": lambda run: instruction_counts.measure(run.toolkit, run.few_rounds),
    "counters": lambda run: counters.measure(run.toolkit),
    "counters-steps": lambda run: counters.measure_steady_steps(
        run.toolkit, run.rounds, 2 * run.copies
    ),
    "telemetry": lambda run: telemetry_cost.measure(run.toolkit, run.rounds),
    "monitor": lambda run: monitor_cost.measure(run.scratch, run.rounds),
    "report": lambda run: report_speed.measure(run.scratch, run.few_rounds),
    "exports": lambda run: export_speed.measure(run.scratch, run.few_rounds),
    "outputs": lambda run: large_outputs.measure(run.scratch),
    "import": lambda run: import_speed.measure(run.scratch, run.few_rounds),
    "start-up": lambda run: start_up.measure(run.scratch, 5 * run.rounds),
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 up, not {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--rounds", type=_positive, default=5, help="turns for each contender (default: 5)")
    add("--copies", type=_positive, default=2, help="processes for each contender (default: 2)")
    add("--json", type=Path, metavar="FILE", help="also write every value there")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}.")

    measures = []
    print(f"Python {sys.version.split()[0]}, {len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory(prefix="gpufl-benchmark-") as scratch:
        run = _Run(Path(scratch), arguments.rounds, arguments.copies)
        for part in (part for part in PARTS if part in (arguments.parts or PARTS)):
            began = time.monotonic()
            try:
                for measure in PARTS[part](run):
                    print("", *lines(measure), sep="\n")
                    measures.append(dataclasses.asdict(measure))
            except MissingError as error:
                print(f"\n{part}: missing: {error}")
            print(f"({part} took {time.monotonic() - began:.0f} s)", flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(measures))


if __name__ == "__main__":
    main()
