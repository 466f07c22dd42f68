"""What tracing costs bare launches, graph replays and two made-up training steps."""

from __future__ import annotations

import contextlib

from benchmarks import contenders as c
from benchmarks import overhead
from benchmarks.figures import Measure, Target
from benchmarks.workers import Toolkit

_LAUNCHES, _GRAPHS = ("storm", "threads"), ("graph", "graph_3us")
_PEERS = (c.NSYS, c.TORCH_PROFILER)
_TARGETS = [
    Target(c.GPUFL, 1.03, c.FLOOR),
    Target(c.GPUFL, 1.03, c.FLOOR_CALLBACKS),
    Target(c.GPUFL_NO_STACKS, 1.03, c.FLOOR),
    Target(c.GPUFL_NO_CALLS, 1.03, c.FLOOR_NO_CALLS),
    # Proton keeps totals and no timeline, so it does not record as much.
    *(Target(ours, 1, peer) for peer in _PEERS for ours in (c.GPUFL, c.GPUFL_NO_STACKS)),
]


def measure_launches(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    shared = [c.BARE, c.FLOOR, c.GPUFL, *_PEERS]
    by_calls = [c.FLOOR_CALLBACKS, c.GPUFL_NO_STACKS, c.FLOOR_NO_CALLS, c.GPUFL_NO_CALLS, c.PROTON]
    with contextlib.ExitStack() as stack:
        pool = overhead.Pool(stack)
        pool.start(toolkit, dict.fromkeys(shared + by_calls, _LAUNCHES), copies)
        # The graphs have processes of their own, since a peer's stop grows with its records.
        pool.start(toolkit, dict.fromkeys([*shared, c.FLOOR_SMALL, c.REPLAYS], _GRAPHS), copies)
        pool.warm_up()
        pool.take_turns(rounds)
        pool.stop()
    measures = pool.with_targets(_TARGETS)
    measures["graph"].targets = [Target(c.GPUFL, 1.03, c.FLOOR), Target(c.GPUFL, 1.1, c.NSYS)]
    measures["graph_3us"].targets = [Target(c.REPLAYS, 1.03, c.BARE)]
    return list(measures.values())


def measure_steps(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    names = [c.BARE, c.FLOOR, c.GPUFL, c.GPUFL_NO_STACKS, c.CAPTURE, *_PEERS, c.PROTON]
    entries: overhead.Entries = dict.fromkeys(names, overhead.STEPS)
    return list(overhead.measure(toolkit, rounds, copies, entries, _TARGETS).values())
