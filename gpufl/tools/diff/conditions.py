"""Describes what the captures ran on, and warns where that makes them hard to compare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from gpufl.model.process import Device
from gpufl.model.verdict import some_names
from gpufl.tools.diff.measurement import Measurement
from gpufl.tools.diff.types import ComparedCapture

_WARNINGS_PER_CAPTURE = 5


def _devices(capture: Measurement) -> list[Device]:
    return [device for process in capture.processes for device in process["devices"]]


def _models(capture: Measurement) -> Iterable[str]:
    # A MIG slice has its card's name and fewer SMs.
    return (f"{each['name']} ({each.get('sms', '?')} SMs)" for each in _devices(capture))


def _cards(capture: Measurement) -> Iterable[object]:
    return (device.get("uuid") for device in _devices(capture))


def _sampling_periods(capture: Measurement) -> Iterable[object]:
    sampled = (each for each in capture.processes if "pcsampling" in each["passes"])
    return (each["options"].get("sampling_period") for each in sampled)


def _sampling_runs(capture: Measurement) -> Iterable[str]:
    sampled = (each["passes"] for each in capture.processes if "pcsampling" in each["passes"])
    return ("shared with the kernel pass" if "kernel" in each else "isolated" for each in sampled)


def _rank_count(capture: Measurement) -> Iterable[int]:
    # A launcher such as torchrun has a process too, but no rank.
    return [len({process["rank"] for process in capture.processes} - {None}) or 1]


def _profilers(capture: Measurement) -> Iterable[str]:
    imports = (each["imported"] for each in capture.processes)
    return (each["profiler"] if each else "gpufl" for each in imports)


# Each entry is something that should be alike in all captures, and what follows if it is not.
_CONDITIONS: dict[str, tuple[Callable[[Measurement], Iterable[object]], str]] = {
    "devices": (_models, "A change may come from the hardware."),
    "profilers": (_profilers, "Each slows the host in its own way, which changes the idle time."),
    "drivers": (
        lambda capture: (each["driver_version"] for each in capture.processes),
        "A change may come from the driver.",
    ),
    "CUPTI versions": (
        lambda capture: (each["cupti_version"] for each in capture.processes),
        "They may time short kernels differently.",
    ),
    "passes": (lambda capture: capture.passes, "Only what both sides measured is compared."),
    "values of --graphs": (
        lambda capture: capture.graph_options,
        "A whole replay cannot be compared with a graph's kernels.",
    ),
    "numbers of ranks": (_rank_count, "Totals are sums over ranks."),
    "sampling periods": (_sampling_periods, "Sampling affects the times of its run."),
    "sampling runs": (_sampling_runs, "Sharing can move a stall's share by several points."),
}


def _distinct(found: Iterable[object]) -> list[str]:
    return sorted({str(each) for each in found if each is not None})


def describe(side: Sequence[Measurement]) -> list[ComparedCapture]:
    """Return an entry for each path. Those of one job's nodes all describe the whole job."""
    return [
        {
            "path": path,
            "run": number,
            "complete": run.complete,
            "failure": run.failure,
            "command": run.command,
            "passes": sorted(run.passes),
            "devices": _distinct(device["name"] for device in _devices(run)),
        }
        for number, run in enumerate(side)
        for path in run.paths
    ]


def own_warnings(captures: Sequence[Measurement]) -> Iterator[str]:
    """Yield the captures' own warnings, each once, with those of incomplete captures first."""
    paths: dict[str, list[str]] = {}
    for capture in sorted(captures, key=lambda capture: capture.complete is not False):
        warnings = capture.warnings[:_WARNINGS_PER_CAPTURE]
        if len(warnings) < len(capture.warnings):
            warnings.append("`gpufl report` has more warnings.")
        for warning in warnings:
            paths.setdefault(warning, []).append(capture.path)
    return (f"In {some_names(where)}: {warning}" for warning, where in paths.items())


def differences(captures: Sequence[Measurement]) -> Iterator[str]:
    """Yield a warning for each condition in which the captures differ."""
    for what, (condition, effect) in _CONDITIONS.items():
        if len(found := _variants(captures, condition)) > 1:
            told = (f"{value} in {path}" for value, path in found.items())
            yield f"The {what} differ: {'; '.join(told)}. {effect}"
    graphs = {frozenset(each.whole_graphs) for each in captures if each.whole_graphs}
    if len(graphs) > 1 and max(map(len, graphs)) > 1:
        yield (
            "The captures replayed graphs of different numbers. Graphs are matched by number, "
            "which holds only if the programs made theirs in the same order."
        )
    if len(_variants(captures, _models)) == 1 and len(_variants(captures, _cards)) > 1:
        yield "The captures ran on different cards of one model, which can differ in speed."


def _variants(
    captures: Sequence[Measurement], condition: Callable[[Measurement], Iterable[object]]
) -> dict[str, str]:
    """Return each known value of the condition, with the path of the first capture that has it."""
    found: dict[str, str] = {}
    for capture in captures:
        if value := " + ".join(_distinct(condition(capture))):
            found.setdefault(value, capture.path)
    return found
