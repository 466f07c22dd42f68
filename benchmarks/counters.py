"""How well the counters agree with Nsight Compute's, how soon they come, and what they cost."""

from __future__ import annotations

import contextlib
import csv
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import gpufl
from benchmarks import contenders as c
from benchmarks import overhead
from benchmarks.figures import Measure, MissingError, Target
from benchmarks.workers import Fork, Toolkit, Worker, program, whole_summary

_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
_DURATION, _BYTES = "gpu__time_duration.sum", ("dram__bytes_read.sum", "dram__bytes_write.sum")
_PERCENTAGES = (
    f"gpu__dram_throughput{_ELAPSED}",
    f"sm__pipe_tensor_cycles_active{_ELAPSED}",
    f"sm__issue_active{_ELAPSED}",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
)
# The metrics of an inner list are summed.
_COMPARED = {
    "Duration": [[_DURATION]],
    "DRAM bytes": [[*_BYTES]],
    "Percentages": [[name] for name in _PERCENTAGES],
}
_LEAST_NS = 50_000
_STEPS, _SOONER = 12, 10
_AS_TABLE = ("--csv", "--print-units=base", "--print-kernel-base=mangled", "--log-file", "OUTPUT")
# Nsight Compute is quickest with one launch of each shape, whatever its kernel and its problem.
_ONCE = "Nsight Compute, each shape once"
_MODELS = {"transformer": "a small transformer", "finetune": "a Llama of Hugging Face's"}

# The values of each launch, by the kernel's symbol and then by metric.
Values = dict[str, dict[str, list[float]]]


def _under_ncu(metrics: list[str], *options: str) -> list[str]:
    untouched = ["--clock-control=none", "--cache-control=none"]
    return [program("ncu"), *untouched, *options, f"--metrics={','.join(metrics)}"]


def _run(worker: Worker, workload: str, steps: int, limit_s: float = 180) -> float:
    """Return the seconds from the first use of the GPU until the tool exits, or is stopped."""
    with worker:
        worker("import_for", workload)
        began = time.perf_counter()
        worker.begin("run", workload, steps)
        worker.close(limit_s)
    return time.perf_counter() - began


def _our_values(worker: Worker) -> Values:
    whole_summary(worker.output)
    values: Values = defaultdict(lambda: defaultdict(list))
    for row in gpufl.open(worker.output).counters.to_pylist():
        if not row["cold"]:
            values[row["symbol"]][row["metric"]].append(row["value"])
    return values


def _their_values(worker: Worker) -> Values:
    values: Values = defaultdict(lambda: defaultdict(list))
    lines = (line for line in worker.output.read_text().splitlines() if line.startswith('"'))
    for row in csv.DictReader(lines):
        if (value := row["Metric Value"].replace(",", "")) != "n/a":
            values[row["Kernel Name"]][row["Metric Name"]].append(float(value))
    if not values:
        raise MissingError("it measured nothing")
    return values


def _agreement(toolkit: Toolkit) -> list[Measure]:
    """These metrics fit one pass, so Nsight Compute replays nothing and finds the same caches."""
    _run(ours := c.CONTENDERS[c.COUNTERS].start(toolkit), "large_kernels", _STEPS)
    peer = Worker(toolkit, _under_ncu([_DURATION, *_BYTES, *_PERCENTAGES], *_AS_TABLE))
    _run(peer, "large_kernels", _STEPS)
    measured, differences = _our_values(ours), defaultdict[str, list[tuple[float, str]]](list)
    for symbol, launches in _their_values(peer).items():
        if len(launches[_DURATION]) < _STEPS or statistics.median(launches[_DURATION]) < _LEAST_NS:
            continue
        for title, summed in _COMPARED.items():
            for names in summed:
                own = sum(statistics.median(measured[symbol][name]) for name in names)
                warm = [*map(sum, zip(*(launches[name][1:] for name in names), strict=True))]
                theirs = statistics.median(warm)
                size = abs(own - theirs) if title == "Percentages" else 100 * abs(own / theirs - 1)
                about = (
                    f"{symbol[:60]}'s {' + '.join(names)}: {own:.4g} against {theirs:.4g}, whose "
                    f"own launches range from {min(warm):.4g} to {max(warm):.4g}"
                )
                differences[title].append((size, about))
    measures = []
    for title, found in differences.items():
        unit = "points" if title == "Percentages" else "%"
        each = Measure(f"{title}: distance from Nsight Compute", unit, [Target("largest", 2)])
        each.values = {"all": [size for size, _ in found], "largest": [max(found)[0]]}
        each.notes.append(f"The largest is that of {max(found)[1]}.")
        measures.append(each)
    return measures


def _whole_model(toolkit: Toolkit, model: str, peers: Sequence[str]) -> list[Measure]:
    title = f"Counters of {_STEPS} steps of {_MODELS[model]}: until the tool exits"
    whole = Measure(title, "s", [Target(c.COUNTERS, 1 / _SOONER, c.NCU)])
    paused = Measure("Pauses for each measured launch", "ms", [Target(c.COUNTERS, 10)])
    whole.add(c.COUNTERS, _run(ours := c.CONTENDERS[c.COUNTERS].start(toolkit), model, _STEPS))
    metrics = sorted({name for each in _our_values(ours).values() for name in each})
    capture = gpufl.open(ours.output)
    launches = sum(capture.kernels["measured"].to_pylist())
    paused_ns = sum(row["end_ns"] - row["start_ns"] for row in capture.pauses.to_pylist())
    paused.add(c.COUNTERS, paused_ns / launches / 1e6)
    configurations = len(capture.counters["configuration_id"].unique())
    whole.notes.append(f"gpufl measured {launches} launches of {configurations} configurations.")
    limit_s = 1.1 * _SOONER * whole.median(c.COUNTERS)
    selections = {
        c.NCU: [f"--launch-count={launches}"],
        _ONCE: ["--filter-mode=per-launch-config", "--launch-count=1"],
    }
    for name in peers:
        with whole.noting_absence(name):
            peer = Worker(toolkit, _under_ncu(metrics, *selections[name], "-o", "OUTPUT"))
            whole.add(name, _run(peer, model, _STEPS, limit_s))
            if not (count := peer.printed().count("==PROF== Profiling")):
                raise MissingError("it measured nothing")
            ending = "was stopped after" if whole.median(name) >= limit_s else "measured"
            whole.notes.append(
                f"{name} {ending} {count} launches, with our {len(metrics)} metrics."
            )
    return [whole, paused]


def measure(toolkit: Toolkit) -> Iterator[Measure]:
    yield from _agreement(toolkit)
    for model in _MODELS:
        yield from _whole_model(toolkit, model, (c.NCU, _ONCE))


def measure_steady_steps(toolkit: Toolkit, rounds: int, copies: int) -> list[Measure]:
    """Both contenders are forks of one process, since those differ less than two starts do."""
    passes = {c.GPUFL: "kernel", c.COUNTERS: "kernel,counters"}
    with contextlib.ExitStack() as stack:
        parent = stack.enter_context(c.CONTENDERS[c.COUNTERS].start(toolkit))
        parent("import_torch")
        pool = overhead.Pool(stack)
        for name in [*passes] * copies:
            parent("set_variables", {"GPUFL_PASSES": passes[name]})
            contender = c.Contender(prepare=c.CONTENDERS[name].prepare)
            pool.add(overhead.Process(name, Fork(parent, True), overhead.STEPS, contender))
        pool.warm_up()
        pool.take_turns(rounds)
    whole_summary(parent.output)
    if (measured := len(gpufl.open(parent.output).counters["process"].unique())) != copies:
        raise MissingError(f"{measured} processes have counters, in place of {copies}")
    return list(pool.with_targets([Target(c.COUNTERS, 1.02, c.GPUFL)]).values())
