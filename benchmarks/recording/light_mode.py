"""What the windows of `--light` cost, and so what it costs on average."""

from __future__ import annotations

import contextlib

import numpy as np

import gpufl
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.recording.dormant import LIGHT, LIGHT_DETACHED, twin_of
from benchmarks.workers import Toolkit, Worker, under_gpufl
from gpufl.model.summary import Window
from gpufl.record.windows import LIGHT_EVERY_S

# The windows have their usual length, and come more often so that there are several.
_EVERY_S = 1.2
# Attaching comes before a window opens, and detaching after it closes.
_BEFORE_NS, _AFTER_NS = 150e6, 350e6
_OPTIONS = {LIGHT: (), LIGHT_DETACHED: ("--detach-cupti",)}


def lost_ms(step_ends: list[int], windows: list[Window]) -> list[float]:
    """Return how much longer the steps around each window took than as many steps elsewhere."""
    ends = np.array(step_ends)
    lengths = np.diff(ends)
    spans = [
        (each["start_ns"] - _BEFORE_NS, each["end_ns"] + _AFTER_NS)
        for each in windows
        if each["start_ns"] and each["end_ns"]
    ]
    near = [(ends[1:] > first) & (ends[:-1] < last) for first, last in spans]
    inside = [marks for marks in near if marks.any() and not marks[0] and not marks[-1]]
    away = ~np.any(near, axis=0)
    if not inside or not away.any():
        raise MissingError("no whole window fell within the run")
    usual = lengths[away].mean()
    return [float((lengths[marks] - usual).sum() / 1e6) for marks in inside]


def measure(toolkit: Toolkit, rounds: int, steps: Measure | None) -> list[Measure]:
    """`steps` has the speed of the launch-bound step between windows."""
    cost = Measure("Time lost to one window, on the launch-bound step", "ms")
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                Worker(toolkit, under_gpufl("--light", "--every", str(_EVERY_S), *options))
            )
            for name, options in _OPTIONS.items()
        }
        for name, worker in workers.items():
            with cost.noting_absence(name):
                worker("run", "launch_bound", 3)
        for name, worker in workers.items():
            with cost.noting_absence(name):
                ends = worker("step_ends", "launch_bound", (rounds + 0.7) * _EVERY_S)
                worker.close()
                (process,) = gpufl.open(worker.output).summary()["processes"]
                cost.values[name] = lost_ms(ends, process["windows"] or [])
    return [cost, _average(cost, steps)] if steps else [cost]


def _average(cost: Measure, steps: Measure) -> Measure:
    names = [name for name in _OPTIONS if name in steps.values]
    average = Measure(
        f"That step with a window every {LIGHT_EVERY_S:g} s, calculated",
        steps.unit,
        [Target(name, 1.01, twin_of(name)) for name in names],
        {twin_of(name): steps.values[twin_of(name)] for name in names},
        {name: why for name, why in (steps.missing | cost.missing).items() if name in names},
        ["Its time between windows, and the median loss to a window spread over a period."],
        steps.processes,
    )
    for name in (name for name in names if name not in average.missing):
        left = 1 - cost.median(name) / (LIGHT_EVERY_S * 1e3)
        average.values[name] = [value / left for value in steps.values[name]]
    return average
