"""Which uses of CUPTI leave its hooks on a launch, and what takes them off. gpufl takes no part."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Measure
from benchmarks.workers import PROGRAMS, Toolkit, checked, program

_TRACED = "launch +kernels launch -kernels"
# The words are the actions of hooks.cu. The first launch makes the context.
_HISTORIES = {
    "no CUPTI": "",
    "subscribed": "launch subscribe",
    "callbacks, then each disabled": "launch subscribe +callbacks -callbacks unsubscribe",
    "callbacks, then their domains disabled": "launch subscribe +callbacks -domains",
    "callbacks, then unsubscribed": "launch subscribe +callbacks unsubscribe",
    "records of calls, then disabled": "launch +calls launch -calls",
    "kernels enabled and disabled before the context": "+kernels -kernels",
    "tracing kernels": "launch +kernels",
    "kernels traced, then disabled": _TRACED,
    "copies traced, then disabled": "launch +copies launch -copies",
    "kernels traced, then all domains on and off": f"{_TRACED} subscribe +domains -domains",
    "kernels traced, then cuptiFinalize": f"{_TRACED} finalize",
}


def measure(toolkit: Toolkit) -> list[Measure]:
    built = toolkit.scratch / "hooks"
    source = PROGRAMS / "hooks.cu"
    checked(
        [program("nvcc"), "-O2", "-arch=native", *toolkit.cupti_flags, source, "-o", built],
        toolkit.scratch,
    )
    counts = Measure("The host's work for one empty launch", "instructions")
    counts.values = {name: [] for name in _HISTORIES}

    def count(name: str) -> None:
        with counts.noting_absence(name):
            actions, libraries = _HISTORIES[name].split(), toolkit.library_path
            printed = checked([built, *actions], toolkit.scratch, LD_LIBRARY_PATH=libraries)
            counts.add(name, int(printed))

    with ThreadPoolExecutor() as threads:
        list(threads.map(count, _HISTORIES))
    return [counts]
