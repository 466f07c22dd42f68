"""How much sampling slows a job that is being captured, and what the sampler itself takes.

The sampler runs outside the job, so one process is timed with each kind beside it in turn.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import time
from collections.abc import Iterator

from benchmarks import contenders as c
from benchmarks import overhead
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.monitor_cost import cpu_seconds
from benchmarks.workers import Toolkit, Worker
from gpufl.model.series import DEFAULT, GPM
from gpufl.record.output import Output
from gpufl.record.settings import TelemetryPlan
from gpufl.record.telemetry import TelemetryRecorder

_NONE = "no sampler"
_SERIES = {"Xids alone": (), "--telemetry": DEFAULT, "--telemetry=default,gpm": (*DEFAULT, *GPM)}
# Each slice takes about half a second, and so spans four samples.
_UNITS = {"storm": 80_000, "launch_bound": 25}
_numbers = itertools.count()


@contextlib.contextmanager
def _sampling(toolkit: Toolkit, name: str, own_cost: Measure) -> Iterator[None]:
    if name == _NONE:
        yield
        return
    output = Output(toolkit.scratch / f"telemetry{next(_numbers)}", [["kernel"]])
    recorder = TelemetryRecorder(TelemetryPlan(_SERIES[name]), output, 0)
    if failure := recorder.await_start():
        raise MissingError(failure.message)
    try:
        pid = recorder.pid
        assert pid
        began, used = time.monotonic(), cpu_seconds(pid)
        yield
        own_cost.add(name, 100 * (cpu_seconds(pid) - used) / (time.monotonic() - began))
    finally:
        recorder.stop()


def measure(toolkit: Toolkit, rounds: int) -> list[Measure]:
    own_cost, names = Measure("The sampler's own time", "% of a core"), [_NONE, *_SERIES]
    measures = {
        workload: Measure(
            f"{overhead.WORKLOADS[workload].title}, captured",
            overhead.WORKLOADS[workload].unit,
            [Target(name, 1.02, _NONE) for name in _SERIES],
            {name: [] for name in names},
        )
        for workload in _UNITS
    }
    with Worker(toolkit) as worker:
        overhead.warm_up(worker, list(_UNITS))
        c.CONTENDERS[c.CAPTURE].prepare(worker)
        for _ in range(rounds):
            slices = [overhead.next_slice(key)._replace(units=n) for key, n in _UNITS.items()]
            for name in random.sample(names, len(names)):
                with _sampling(toolkit, name, own_cost):
                    for work in slices:
                        seconds = c.CONTENDERS[c.CAPTURE].time_slice(worker, work)
                        per_second = overhead.WORKLOADS[work.workload].per_second
                        measures[work.workload].add(name, seconds * per_second)
        worker("leave")
    return [*measures.values(), own_cost]
