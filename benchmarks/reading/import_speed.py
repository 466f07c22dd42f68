"""The time and memory of opening a torch.profiler trace of 1 GB, beside HolisticTraceAnalysis."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Measure, MissingError, Target
from benchmarks.reading.timing import run_python
from benchmarks.simulated.trace import write_trace

_BYTES, _LAYERS = 10**9, 24
_HTA = "HolisticTraceAnalysis"
_FIRST, _LATER = "gpufl report", "gpufl report, again"
_HTA_PACKAGES = Path(__file__).resolve().parents[2] / ".venv/hta"
_HTA_OPENS = """
import logging
logging.disable()
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis({0: "trace.json"}, ".", include_last_profiler_step=True).t.get_trace(0)
print((trace["stream"] > 0).sum())
"""


def _open_in_hta(scratch: Path, kernels: int) -> tuple[float, float]:
    if not _HTA_PACKAGES.exists():
        raise MissingError("run scripts/install-hta")
    path = {"PYTHONPATH": str(_HTA_PACKAGES)}
    seconds, peak, output = run_python(scratch, ["-c", _HTA_OPENS], variables=path)
    if int(output) != kernels:
        raise RuntimeError(f"{_HTA} counted {output.strip()} of {kernels} kernels.")
    return seconds, peak


def _one_trace(scratch: Path, rounds: int, scale: float, is_detailed: bool) -> list[Measure]:
    path, layers = scratch / "trace.json", _LAYERS if scale > 0.01 else 1
    written = write_trace(path, round(_BYTES * scale), is_detailed, layers)
    title = (
        f"Opening {path.stat().st_size / 1e9:.2f} GB {'with' if is_detailed else 'without'} "
        f"stacks and shapes ({written.events:,} events, {written.kernels:,} kernels)"
    )
    times = Measure(f"{title}: time", "s", [Target(_FIRST, 0.2, _HTA)])
    memory = Measure(f"{title}: peak memory", "MiB", [Target(_FIRST, 1024)])
    with times.noting_absence(_HTA):
        seconds, peak = _open_in_hta(scratch, written.kernels)
        times.add(_HTA, seconds)
        memory.add(_HTA, peak)

    report = ["-m", "gpufl", "report", path.name]
    for _ in range(rounds):
        cache = {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=scratch)}
        for name in (_FIRST, _LATER):
            seconds, peak, _ = run_python(scratch, report, variables=cache)
            times.add(name, seconds)
            memory.add(name, peak)
    summary = json.loads(run_python(scratch, [*report, "--format", "json"], variables=cache)[2])
    found = [sum(each[key] for each in summary["kernels"]) for key in ("launches", "total_ns")]
    if found != [written.kernels, written.kernel_ns]:
        raise RuntimeError(f"The report has {found}, of {written}.")
    if is_detailed and sum(each["launches"] for each in summary["call_sites"]) != written.kernels:
        raise RuntimeError("Some kernels have no line.")
    times.notes.append(
        f"Each is one whole process. {_HTA} only loads the trace, and is timed once. gpufl starts "
        "with an empty cache, and prints its whole report."
    )
    return [times, memory]


def measure(scratch: Path, rounds: int, scale: float = 1.0) -> Iterator[Measure]:
    for is_detailed in (True, False):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield from _one_trace(Path(folder).absolute(), rounds, scale, is_detailed)
