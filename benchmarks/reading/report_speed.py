"""The time and memory of `gpufl report` and `query` on ten million kernels, and on many ranks."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.figures import Measure, Target
from benchmarks.reading.timing import run_python
from benchmarks.simulated.captures import (
    KERNELS_PER_STEP,
    Batch,
    storm,
    training,
    training_stacks,
    whole_steps,
    write_capture,
)

_KERNELS = 10_000_000
_STACKS = 10_000
_RANKS = 1024
_KERNELS_PER_RANK = 10_000

# The baseline reads only the columns it needs, with the names as a dictionary, on all cores.
_BASELINE = """
import sys, time
import pyarrow.acero, pyarrow.compute as pc, pyarrow.parquet as pq
grouping_s = 0
for path in sys.argv[1:]:
    rows = pq.read_table(path, columns=["name", "start_ns", "end_ns"])
    began = time.perf_counter()
    rows = rows.append_column("ns", pc.subtract(rows["end_ns"], rows["start_ns"]))
    totals = rows.group_by("name").aggregate([([], "count_all"), ("ns", "sum")])
    grouping_s += time.perf_counter() - began
    print(pc.sum(totals["count_all"]))
print(grouping_s)
"""
# This is the report with no steps looked for, and without the sections that judge only them.
_WITHOUT_STEPS = """
import sys
from gpufl.tools.interpreter import tune_for_analysis
tune_for_analysis()
from gpufl import cli
from gpufl.sections import summary
summary.ProcessView.steady_view = lambda *_: None
summary.SECTIONS[:] = [each for each in summary.SECTIONS if summary.Scope.SELECTION in each.scope]
sys.exit(cli.main(sys.argv[1:]))
"""


def _report(capture: str, *options: str) -> list[str]:
    return ["-m", "gpufl", "report", capture, *options]


def _check(scratch: Path, capture: str, kernels: int, has_stacks: bool = False) -> None:
    """Check that the report counts every kernel. This also warms the page and bytecode caches."""
    summary = json.loads(run_python(scratch, _report(capture, "--format", "json"))[2])
    launches = sum(kernel["launches"] for kernel in summary["kernels"])
    if launches != kernels or not summary["complete"]:
        raise RuntimeError(f"{capture}: {launches} of {kernels} kernels, {summary['warnings']}")
    per_step = summary["steps"] and summary["steps"]["launches"]
    if kernels > 2 * KERNELS_PER_STEP and per_step != (
        1 if capture == "storm" else KERNELS_PER_STEP
    ):
        raise RuntimeError(f"{capture}: a step has {per_step} kernels.")
    if has_stacks and sum(each["launches"] for each in summary["call_sites"]) != kernels:
        raise RuntimeError(f"{capture}: some kernels have no line.")
    if any(each["bus_gbps"] is None for each in summary["communication"] or ()):
        raise RuntimeError(f"{capture}: some collectives have no bandwidth.")


def _also_as_parquet(scratch: Path, batches: Iterable[Batch]) -> Iterator[Batch]:
    times = {"start_ns": pa.int64(), "end_ns": pa.int64()}
    schema = pa.schema({"name": pa.dictionary(pa.int32(), pa.string()), **times})
    named_by = {"kernels": "symbol", "host_calls": "name"}
    tables: dict[str, list[pa.RecordBatch]] = {table: [] for table in named_by}
    for batch in batches:
        if batch.table in named_by:
            names = pa.array(batch.templates[named_by[batch.table]]).dictionary_encode()
            columns = [names.take(batch.template), batch.start_ns, batch.end_ns]
            tables[batch.table].append(pa.record_batch(columns, schema=schema))
        yield batch
    for table, parts in tables.items():
        pq.write_table(pa.Table.from_batches(parts), scratch / f"{table}.parquet")


def _one_process(scratch: Path, rounds: int, scale: float) -> list[Measure]:
    tenth = whole_steps(_KERNELS * scale / 10)
    kernels = 10 * tenth
    for name, count, batches in (
        ("training", kernels, _also_as_parquet(scratch, training(kernels))),
        ("tenth", tenth, training(tenth)),
        ("storm", kernels, storm(kernels)),
        ("graph", kernels, training(kernels, in_graph=True)),
    ):
        write_capture(scratch / name, {None: batches})
        _check(scratch, name, count)
    stacks = training_stacks(whole_steps(_STACKS * scale))
    write_capture(scratch / "stacks", {None: training(kernels, stacks=stacks)}, stacks)
    _check(scratch, "stacks", kernels, has_stacks=True)

    base, report, small = "pyarrow group-by", "gpufl report", f"{tenth:,} kernels"
    with_stacks = f"with {stacks.call_sites.size:,} stacks"
    contenders = {
        base: ["-c", _BASELINE, "kernels.parquet", "host_calls.parquet"],
        report: _report("training"),
        with_stacks: _report("stacks"),
        "with --from": _report("training", "--from", "10ms"),
        "with --range": _report("training", "--range", "forward"),
        "a storm of one kernel": _report("storm"),
        "graph replays": _report("graph"),
    }
    title, large = f"Report on {kernels:,} kernels", f"{kernels:,} kernels"
    times = Measure(
        f"{title}: time", "s", [Target(report, 3, base), Target(with_stacks, 1.5, report)]
    )
    memory = Measure(
        f"{title}: peak memory", "MiB", [Target(report, 1024), Target(with_stacks, 1024)]
    )
    growth = Measure("Report on ten times the kernels", "s", [Target(large, 11, small)])
    has_steps = {"training": report, "stacks": with_stacks, "storm": "a storm of one kernel"}
    bare = {capture: f"{name}, without steps" for capture, name in has_steps.items()}
    contenders |= {
        name: ["-c", _WITHOUT_STEPS, "report", capture] for capture, name in bare.items()
    }
    times.targets += [Target(has_steps[capture], 1.25, name) for capture, name in bare.items()]
    grouping_s = []
    for _ in range(rounds):
        growth.add(small, run_python(scratch, _report("tenth"))[0])
        for name, arguments in contenders.items():
            seconds, peak, output = run_python(scratch, arguments)
            times.add(name, seconds)
            memory.add(name, peak)
            if name == base:
                counted, _, grouped_s = output.split()
                if int(counted) != kernels:
                    raise RuntimeError(f"The baseline counted {counted} of {kernels} kernels.")
                grouping_s.append(float(grouped_s))
        growth.add(large, times.values[report][-1])
    times.notes += [
        "Each is a whole process. The baseline reads the names and times of the kernels and of "
        "their calls from Parquet, and sums both by name.",
        f"The baseline's group-bys alone, on tables in memory: {min(grouping_s):.3f} s at best.",
    ]
    return [times, memory, growth, *_queries(scratch, rounds, kernels)]


def _queries(scratch: Path, rounds: int, kernels: int) -> list[Measure]:
    """Time group-bys beside the report on the same capture. Only that with stacks has lines."""
    title = f"Query on {kernels:,} kernels"
    times, memory = Measure(f"{title}: time", "s"), Measure(f"{title}: peak memory", "MiB")
    by_capture = {"training": ("name", "step"), "stacks": ("file, line",)}
    reports = {"training": "gpufl report", "stacks": "gpufl report, with stacks"}
    for capture, groupings in by_capture.items():
        times.targets += [Target(f"by {keys}", 1.5, reports[capture]) for keys in groupings]
        memory.targets += [Target(f"by {keys}", 1024) for keys in groupings]
        for _ in range(rounds):
            times.add(reports[capture], run_python(scratch, _report(capture))[0])
            for keys in groupings:
                sql = f"select {keys}, count(*) as n, sum(duration_ns) from kernels group by all"
                command = ["-m", "gpufl", "query", capture, sql, "--format", "json"]
                seconds, peak, output = run_python(scratch, command)
                if (counted := sum(row["n"] for row in json.loads(output))) != kernels:
                    raise RuntimeError(f"The query by {keys} counted {counted} of {kernels}.")
                times.add(f"by {keys}", seconds)
                memory.add(f"by {keys}", peak)
    return [times, memory]


def _many_ranks(scratch: Path, rounds: int, scale: float) -> list[Measure]:
    few = max(round(_RANKS * scale / 8), 2)
    many, stacks = 8 * few, training_stacks(KERNELS_PER_STEP)
    for capture, ranks in (("few", few), ("many", many)):
        by_rank: dict[int | None, Iterator[Batch]] = {
            n: training(_KERNELS_PER_RANK, n, stacks=stacks) for n in range(ranks)
        }
        write_capture(scratch / capture, by_rank, stacks)
        _check(scratch, capture, ranks * _KERNELS_PER_RANK, has_stacks=True)

    small, large = f"{few:,} ranks", f"{many:,} ranks"
    title = f"Report on ranks of {_KERNELS_PER_RANK:,} kernels and {KERNELS_PER_STEP:,} stacks"
    cores = len(os.sched_getaffinity(0))
    times = Measure(f"{title}: time", "s", [Target(large, 8.8, small)])
    memory = Measure(f"{title}: peak memory of all processes", "MiB", [Target(large, 2, small)])
    spread = Measure(f"Report on {large}: one core against all {cores}", "s")
    for _ in range(rounds):
        for name, capture in ((small, "few"), (large, "many")):
            times.add(name, run_python(scratch, _report(capture))[0])
            memory.add(name, run_python(scratch, _report(capture), whole_tree=True)[1])
    spread.add("one core", run_python(scratch, _report("many"), cores=1)[0])
    spread.values["all cores"] = times.values[large]
    spread.notes.append("One core is timed once.")
    memory.notes.append("The summed PSS, sampled in runs that are not timed.")
    return [times, memory, spread]


def measure(scratch: Path, rounds: int, scale: float = 1.0) -> list[Measure]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        own = Path(folder).absolute()
        return [*_one_process(own, rounds, scale), *_many_ranks(own, rounds, scale)]
