"""How much each profiler slows a job.

Every contender is a live process, and they take turns at short slices of work in a random order.
So a change in the machine's speed reaches them all alike.
"""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.programs.workloads import GRAPH_NODES
from benchmarks.workers import Toolkit, Worker, bytes_written


class Workload(NamedTuple):
    title: str
    unit: str
    per_second: float  # A second has so many of `unit`.
    lead_in: int
    units: int
    slices: int = 1  # A round has so many slices.


WORKLOADS = {
    "storm": Workload("Empty kernels from 1 thread", "us a launch", 1e6, 800, 8000, slices=2),
    "threads": Workload("Empty kernels from 8 threads", "us a launch", 1e6, 800, 16_000),
    "graph": Workload(
        "Replays of a graph of 100 empty kernels", "us a kernel", 1e6, 800, 20_000, 3
    ),
    "graph_3us": Workload(
        "Replays of a graph of 100 kernels of 3 us", "us a kernel", 1e6, 800, 8000
    ),
    "launch_bound": Workload("Launch-bound training step", "ms a step", 1e3, 1, 2, slices=7),
    "gemm_bound": Workload("GEMM-bound training step", "ms a step", 1e3, 1, 4),
    "tensors": Workload("Allocating and freeing a tensor", "us a tensor", 1e6, 800, 5000, 7),
    "training": Workload("Hugging Face training step", "ms a step", 1e3, 1, 2, slices=6),
    "decode": Workload("Decoding from a graph", "ms a token", 1e3, 2, 8, slices=5),
}
STEPS = ("launch_bound", "gemm_bound")

Entries = dict[str, Sequence[str]]  # The workloads that each contender runs.

# These must get every kernel of their process, and the peers nearly all.
_FLOORS = (c.FLOOR, c.FLOOR_SMALL, c.FLOOR_NO_CALLS, c.FLOOR_CALLBACKS)
_EXACT = (*_FLOORS, c.GPUFL, c.GPUFL_NO_STACKS, c.GPUFL_NO_CALLS)
_PEERS = (c.NSYS, c.TORCH_PROFILER)
_LEAST_SHARES = {
    **dict.fromkeys(_EXACT, 1.0),
    **dict.fromkeys(_PEERS, 0.99),
    c.REPLAYS: 1 / GRAPH_NODES,  # A replay counts as one kernel.
}
_LEAST_RAW_BYTES = 16  # A kernel's record holds two times at least.
# Nsight Systems 2025.3 has crashed its program while it traced the nodes of many replays, and the
# GPU raised Xid 13.
_GRAPHS = {"graph", "graph_3us", "decode"}
_EXITS_AT_ONCE = 4  # More would wait for each other in the driver.


@dataclass(eq=False)
class Process:
    name: str
    worker: Worker
    workloads: Sequence[str]
    contender: c.Contender
    stop_s: float = 0
    kernels: int | None = None


class Pool:
    """The live processes. One that fails is noted as missing, and the others go on."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self.live: list[Process] = []
        self.measures: dict[str, Measure] = {}

    def _measure(self, workload: str) -> Measure:
        spec = WORKLOADS[workload]
        return self.measures.setdefault(workload, Measure(spec.title, spec.unit))

    def add(self, process: Process) -> None:
        self._stack.enter_context(process.worker)
        self.live.append(process)
        for workload in process.workloads:
            self._measure(workload).values[process.name] = []

    def note_missing(self, name: str, workloads: Sequence[str], error: MissingError) -> None:
        for workload in workloads:
            self._measure(workload).missing.setdefault(name, str(error))

    def start(self, toolkit: Toolkit, entries: Entries, copies: int) -> None:
        """A contender has `copies` processes, since no two are equally fast."""
        for name, workloads in entries.items():
            contender = c.CONTENDERS[name]
            try:
                if (
                    name == c.NSYS
                    and _GRAPHS & {*workloads}
                    and os.environ.get("BENCHMARK_FAULT") != "1"
                ):
                    raise MissingError(
                        "it has faulted a GPU on graphs; BENCHMARK_FAULT=1 risks that"
                    )
                for _ in range(copies):
                    self.add(Process(name, contender.start(toolkit), workloads, contender))
            except MissingError as error:
                self.note_missing(name, workloads, error)

    def for_each(self, action: Callable[[Process], object], at_once: int | None = None) -> None:
        """Act on so many processes at a time, or on all, and in a random order."""

        def act(process: Process) -> None:
            try:
                action(process)
            except MissingError as error:
                self.note_missing(process.name, process.workloads, error)
                self.live.remove(process)
                process.worker.close(0)

        with ThreadPoolExecutor(at_once or len(self.live) + 1) as threads:
            list(threads.map(act, random.sample(self.live, len(self.live))))

    def warm_up(self) -> None:
        def warm(process: Process) -> None:
            # One process at a time can have the counters, so these first use the GPU when prepared.
            if process.name == c.COUNTERS:
                process.worker("import_torch")
                return
            process.contender.enter(process.worker)
            warm_up(process.worker, process.workloads)

        self.for_each(warm)
        self.for_each(lambda process: process.contender.prepare(process.worker), at_once=1)

    def take_turns(self, rounds: int) -> None:
        for _ in range(rounds):
            for workload in self.measures:
                for _ in range(WORKLOADS[workload].slices):
                    self.for_each(partial(self._take_turn, next_slice(workload)), at_once=1)

    def _take_turn(self, work: c.Slice, process: Process) -> None:
        if work.workload in process.workloads:
            seconds = process.contender.time_slice(process.worker, work)
            value = seconds * WORKLOADS[work.workload].per_second
            self.measures[work.workload].add(process.name, value, process.worker.number)

    def stop(self, timed: bool = False) -> None:
        """End the processes, and count their kernels. A timed stop leaves the records on disk."""

        def leave(process: Process) -> None:
            began = time.monotonic()
            process.worker("leave")
            if timed:
                process.contender.save(process.worker)
            process.stop_s += time.monotonic() - began
            if count := process.contender.count_inside:
                process.kernels = count(process.worker)

        def end(process: Process) -> None:
            began = time.monotonic()
            process.worker.close()
            process.stop_s += time.monotonic() - began

        def count_stored(process: Process) -> None:
            if count := process.contender.count_stored:
                process.kernels = count(process.worker.output)

        if timed:
            self.for_each(leave)
            self.for_each(end, _EXITS_AT_ONCE)
            self.for_each(count_stored)
        else:
            self.for_each(lambda process: [each(process) for each in (leave, end, count_stored)])
        self.for_each(self._check_records, at_once=1)

    def _check_records(self, process: Process) -> None:
        """A contender that lost records would look cheap, so it is shown as missing."""
        if process.name not in _LEAST_SHARES:
            return
        expected = max(
            (
                each.kernels or 0
                for each in self.live
                if each.workloads == process.workloads and each.name in _EXACT
            ),
            default=0,
        )
        if process.kernels is None:
            size = bytes_written(process.worker.output)
            note = f"{process.name} cannot convert its raw stream here: only its size is checked."
            if size < _LEAST_RAW_BYTES * expected:
                raise MissingError(f"it wrote only {size:,} bytes for {expected:,} kernels")
        else:
            note = f"Each process of {process.name} got {process.kernels:,} kernels in all."
            if process.kernels < max(round(expected * _LEAST_SHARES[process.name]), 1):
                raise MissingError(f"it got {process.kernels:,} kernels of {expected:,}")
        notes = self.measures[process.workloads[0]].notes
        if process.name in (c.GPUFL, *_PEERS) and note not in notes:
            notes.append(note)

    def with_targets(self, targets: Sequence[Target]) -> dict[str, Measure]:
        """Return the measures, each with those of the targets whose contenders ran its workload."""
        for each in self.measures.values():
            names = {*each.values, *each.missing}
            each.targets = [aim for aim in targets if {aim.contender, aim.against} <= names]
        return self.measures


def next_slice(workload: str) -> c.Slice:
    """Choose cores for all contenders to use in a slice, since cores differ more than they do."""
    cores = sorted(os.sched_getaffinity(0))
    chosen = [] if workload == "threads" else random.sample(cores, min(len(cores), 2))
    return c.Slice(workload, WORKLOADS[workload].lead_in, WORKLOADS[workload].units, chosen)


def warm_up(worker: Worker, workloads: Sequence[str]) -> None:
    for workload in workloads:
        worker("run", workload, 2 * WORKLOADS[workload].lead_in)


def measure(
    toolkit: Toolkit, rounds: int, copies: int, entries: Entries, targets: Sequence[Target]
) -> dict[str, Measure]:
    with contextlib.ExitStack() as stack:
        pool = Pool(stack)
        pool.start(toolkit, entries, copies)
        pool.warm_up()
        pool.take_turns(rounds)
        pool.stop()
    return pool.with_targets(targets)
