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
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from benchmarks import (
    footprint,
    instruction_counts,
    light_mode,
    monitor_cost,
    overhead,
    report_speed,
    sampling,
    start_up,
    telemetry_cost,
)
from benchmarks.figures import Measure, MissingError, lines
from benchmarks.workers import Toolkit

PARTS = (
    "overhead",
    "light",
    "sampling",
    "footprint",
    "counts",
    "telemetry",
    "monitor",
    "report",
    "start-up",
)


class _Run:
    """Runs the parts, and keeps what several of them need."""

    def __init__(self, scratch: Path, rounds: int, copies: int) -> None:
        self._scratch = scratch
        self._rounds = rounds
        self._copies = copies
        self._steps: Measure | None = None

    @cached_property
    def _toolkit(self) -> Toolkit:
        toolkit = Toolkit.build(self._scratch)
        print(toolkit.card)
        return toolkit

    def measure(self, part: str) -> Iterator[Measure]:
        # Fewer rounds do for the parts that take seconds, and whose contenders differ severalfold.
        few = math.ceil(self._rounds / 3)
        if part == "overhead":
            by_workload = overhead.measure(self._toolkit, self._rounds, self._copies)
            self._steps = by_workload["launch_bound"]
            yield from by_workload.values()
        elif part == "light":
            yield from light_mode.measure(self._toolkit, self._rounds, self._steps)
        elif part == "sampling":
            yield from sampling.measure(self._toolkit, few, 2 * self._copies)
        elif part == "footprint":
            yield from footprint.measure(self._toolkit, few)
        elif part == "counts":
            yield from instruction_counts.measure(self._toolkit, few)
        elif part == "report":
            yield from report_speed.measure(self._scratch, few)
        elif part == "telemetry":
            yield from telemetry_cost.measure(self._toolkit, self._rounds)
        elif part == "monitor":
            yield from monitor_cost.measure(self._scratch, self._rounds)
        else:
            yield from start_up.measure(self._scratch, 5 * self._rounds)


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
                for measure in run.measure(part):
                    print("", *lines(measure), sep="\n")
                    measures.append(dataclasses.asdict(measure))
            except MissingError as error:
                print(f"\n{part}: missing: {error}")
            print(f"({part} took {time.monotonic() - began:.0f} s)", flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps(measures))


if __name__ == "__main__":
    main()
