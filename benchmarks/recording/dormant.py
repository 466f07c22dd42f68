"""What gpufl costs while it records nothing: before a first window, and after one.

These costs are smaller than the difference between two starts of one program. So a contender's
processes are forks of one parent, and are compared with *twins*: forks of it that have no profiler.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.overhead import Pool, Process
from benchmarks.workers import (
    GPUFL_COMMAND,
    Fork,
    Toolkit,
    Worker,
    checked,
    under_gpufl,
    whole_summary,
)

PAUSED, DELAYED = "under --paused", "under --delay"
AFTER, AFTER_DETACHED = "after capture()", "after capture(detach_cupti=True)"
LIGHT, LIGHT_DETACHED = "gpufl --light", "gpufl --light --detach-cupti"
BY_DEFAULT, DETACHED = (PAUSED, DELAYED, AFTER, LIGHT), (AFTER_DETACHED, LIGHT_DETACHED)

_WORKLOADS = ("launch_bound", "storm")
_WINDOW_S = 1.5  # This is time enough for a window to open and to close, and for detaching.


class _State(NamedTuple):
    limit: float  # The most that a step may take, as a multiple of its twin's.
    launched_with: tuple[str, ...] = ()  # With no options, the process calls capture() itself.
    had_a_window: bool = True


_LIGHT = ("--light", "--every", "3600")
_STATES = {
    PAUSED: _State(1.01, ("--paused",), had_a_window=False),
    DELAYED: _State(1.01, ("--delay", "3600"), had_a_window=False),
    AFTER: _State(1.03),
    LIGHT: _State(1.03, _LIGHT),
    AFTER_DETACHED: _State(1.03),
    LIGHT_DETACHED: _State(1.03, (*_LIGHT, "--detach-cupti")),
}


def twin_of(name: str) -> str:
    return f"twin of {name}"


def _take_a_window(name: str, parent: Worker, forks: Sequence[Worker]) -> None:
    if not _STATES[name].launched_with:
        for fork in forks:
            options = {"output": str(fork.output), "detach_cupti": name == AFTER_DETACHED}
            fork("enter_gpufl", options)
            fork("run", "storm", 1000)
            fork("run", "launch_bound", 1)
            fork("leave")
        return
    for fork in forks:
        fork.begin("step_ends", "launch_bound", _WINDOW_S)
    checked([*GPUFL_COMMAND, "start", parent.output], parent.output.parent)
    for fork in forks:
        fork("run", "launch_bound", 1)


def _check_captures(name: str, parent: Worker, forks: Sequence[Worker]) -> None:
    """A process that gpufl never reached would look cheap, and a twin that it reached slow."""
    parent.close()
    outputs = [parent.output] if _STATES[name].launched_with else [fork.output for fork in forks]
    summaries = [whole_summary(output) for output in outputs]
    recorded = sum(len(each["processes"]) for each in summaries if each["kernels"])
    if recorded != len(forks):
        raise MissingError(f"{recorded} processes were recorded, in place of {len(forks)}")


def measure(toolkit: Toolkit, rounds: int, copies: int, names: Sequence[str]) -> dict[str, Measure]:
    with contextlib.ExitStack() as stack:
        pool, parents = Pool(stack), {}
        for name in names:
            options = _STATES[name].launched_with
            wrapper = under_gpufl(*options) if options else []
            parents[name] = stack.enter_context(Worker(toolkit, wrapper))
        for parent in parents.values():
            parent.begin("import_torch")
        for name, parent in parents.items():
            for each in (twin_of(name), name) * copies:
                pool.add(Process(each, Fork(parent, each == name), _WORKLOADS, c.Contender()))
        forks = {name: [each.worker for each in pool.live if each.name == name] for name in names}

        def for_each_family(
            action: Callable[[str, Worker, Sequence[Worker]], None], chosen: Iterable[str]
        ) -> None:
            def act(name: str) -> None:
                try:
                    action(name, parents[name], forks[name])
                except MissingError as error:
                    pool.note_missing(name, _WORKLOADS, error)

            with ThreadPoolExecutor(len(names)) as threads:
                list(threads.map(act, chosen))

        pool.warm_up()
        for_each_family(_take_a_window, (name for name in names if _STATES[name].had_a_window))
        pool.take_turns(rounds)
        for_each_family(_take_a_window, (name for name in names if not _STATES[name].had_a_window))
        pool.stop()
        for_each_family(_check_captures, names)
    pool.measures["launch_bound"].targets = [
        Target(name, _STATES[name].limit, twin_of(name)) for name in names
    ]
    return pool.measures
