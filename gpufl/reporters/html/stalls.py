"""Warp states in plain words, and each kernel's bar of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpufl.model.summary import Kernel

_LEAST_SHARE = 0.02
_FAMILIES = {
    "memory": {
        "long_scoreboard": "waiting for global, local or texture memory",
        "lg_throttle": "the queue for global and local accesses is full",
        "tex_throttle": "the texture queue is full",
        "imc_miss": "waiting for the constant cache",
        "drain": "finished, and waiting for its stores",
    },
    "shared": {
        "short_scoreboard": "waiting for shared memory or a special function",
        "mio_throttle": "the queue for shared memory and special functions is full",
    },
    "math": {
        "math_pipe_throttle": "the arithmetic unit is busy",
        "wait": "waiting a fixed time for an earlier result",
        "gmma": "waiting for a warpgroup's matrix product",
        "warpgroup_arrive": "waiting on the warpgroup around a matrix product",
        "dispatch_stall": "held back by the dispatcher",
    },
    "sync": {
        "barrier": "waiting for the block's other warps",
        "membar": "waiting on a memory fence",
        "sleeping": "blocked, yielded or asleep",
    },
    "control": {
        "branch_resolving": "waiting for a branch target",
        "no_instructions": "waiting for its next instruction to be fetched",
    },
    "issuing": {
        "selected": "issuing an instruction: no stall",
        "not_selected": "ready, while another warp issued",
    },
}
STATES = {
    state: (family, meaning)
    for family, states in _FAMILIES.items()
    for state, meaning in states.items()
}


class Segment(NamedTuple):
    state: str
    share: float
    family: str
    meaning: str


def segments(stalls: dict[str, int]) -> list[Segment]:
    """Return a bar's segments, the commonest state first. The rare states share the last."""
    whole = sum(stalls.values())
    common = [each for each in Counter(stalls).most_common() if each[1] >= _LEAST_SHARE * whole]
    bar = [
        Segment(state, count / whole, *STATES.get(state, ("other", ""))) for state, count in common
    ]
    if rest := whole - sum(count for _, count in common):
        bar.append(Segment("other", rest / whole, "other", f"states under {_LEAST_SHARE:.0%} each"))
    return bar


def glossary(kernels: Sequence[Kernel]) -> list[Segment]:
    """Return the known states that the bars of these kernels show."""
    shown = {each.state: each for kernel in kernels for each in segments(kernel["stalls"] or {})}
    return [shown[state] for state in STATES if state in shown]
