"""Kernel time by Python function, from a trace that torch.profiler made with stacks.

Its stacks name each function and not the line that runs, so functions are what can be compared.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import PurePath
from typing import NamedTuple, TypedDict

_PYTHON_FUNCTION = re.compile(r"(.+\.py)\(\d+\): (.+)")
_SEQUENCE = "Sequence number"
_NODE = "autograd::engine::evaluate_function"


class Place(NamedTuple):
    file: str
    function: str
    backward: bool


class Event(TypedDict, total=False):
    cat: str
    name: str
    tid: int
    ts: float
    dur: float
    args: dict[str, int]


class Trace(TypedDict):
    traceEvents: list[Event]


def place_of(file: str, function: str, backward: bool) -> Place:
    """torch.profiler shortens paths, and leaves the class out of a method's name."""
    return Place(PurePath(file).name, function.rpartition(".")[2], backward)


def totals_by_place(trace: Trace) -> Counter[Place]:
    """Return nanoseconds by innermost function. Backward kernels go to their forward operator's."""
    by_thread: dict[int, list[Event]] = defaultdict(list)
    for event in trace["traceEvents"]:
        if event.get("cat") in ("python_function", "cpu_op", "cuda_runtime", "cuda_driver"):
            by_thread[event["tid"]].append(event)
    forward: dict[int, Place] = {}  # By sequence number. The last operator made the node.
    launches: dict[int, Place | int | None] = {}  # By correlation id: a place or a sequence number.
    for events in by_thread.values():
        enclosing: list[tuple[float, Place | int | None]] = []
        for event in sorted(events, key=lambda each: (each["ts"], -each["dur"])):
            while enclosing and enclosing[-1][0] <= event["ts"]:
                enclosing.pop()
            origin, arguments = enclosing[-1][1] if enclosing else None, event.get("args", {})
            if event["name"].startswith(_NODE):
                origin = arguments.get(_SEQUENCE)
            elif found := _PYTHON_FUNCTION.fullmatch(event["name"]):
                origin = place_of(found[1], found[2], backward=False)
            elif _SEQUENCE in arguments and isinstance(origin, Place):
                forward[arguments[_SEQUENCE]] = origin._replace(backward=True)
            if "correlation" in arguments:
                launches[arguments["correlation"]] = origin
            enclosing.append((event["ts"] + event["dur"], origin))
    totals = Counter[Place]()
    for kernel in (each for each in trace["traceEvents"] if each.get("cat") == "kernel"):
        origin = launches.get(kernel["args"]["correlation"])
        if place := forward.get(origin) if isinstance(origin, int) else origin:
            totals[place] += round(kernel["dur"] * 1000)
    return totals
