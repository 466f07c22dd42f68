import dataclasses
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from exporters.rows import EPOCH_NS, call, kernel, span, work
from exporters.viewers import READERS
from support.made_up import Process

import gpufl
from gpufl.model.columns import FIELDS, required_columns

TESTS = Path(__file__).parents[2]
OLD = TESTS / "compatibility" / "format1"
REAL = [
    *(OLD / name for name in ("all-passes", "sass", "terminated")),
    *(
        TESTS / "recorded" / name
        for name in (
            "transformer-compiled",
            "transformer-nvtx",
            "planted-straggler",
            "planted-launch_bound_healthy",
        )
    ),
]
STEP = Process(
    ranges=[span("step", 0, 900, flops=2**40, bytes=64, dtype="bf16", domain="mine")],
    host_calls=[
        call("cudaMemcpyAsync", 10, 20, 1),
        call("cuLaunchKernelEx", 20, 40, 2),
        call("cudaMemsetAsync", 50, 60, 3),
        call("cudaStreamSynchronize", 60, 900, 4),
    ],
    memcpys=[
        work(
            100,
            300,
            1,
            kind="HtoD",
            bytes=5000,
            source_memory="pageable",
            destination_memory="device",
        )
    ],
    kernels=[
        kernel(
            "_Z4gemmPf",
            301,
            777,
            2,
            grid_x=4096,
            block_y=8,
            registers=168,
            static_shared_bytes=16,
            dynamic_shared_bytes=1024,
        )
    ],
    memsets=[work(800, 800, 3, bytes=4)],
)


def test_every_row_is_a_slice_with_pytorchs_category_and_its_exact_times(job, trace):
    timeline = trace(job(STEP))
    assert timeline.origin_ns == EPOCH_NS
    assert [(each.category, each.name, *each.times) for each in timeline.slices] == [
        ("user_annotation", "step", 0, 900),
        ("cuda_runtime", "cudaMemcpyAsync", 10, 20),
        ("cuda_driver", "cuLaunchKernelEx", 20, 40),
        ("cuda_runtime", "cudaMemsetAsync", 50, 60),
        ("cuda_runtime", "cudaStreamSynchronize", 60, 900),
        ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 100, 300),
        ("kernel", "gemm(float*)", 301, 777),
        ("gpu_memset", "Memset", 800, 800),
    ]
    assert timeline.named_arrows == [
        ("cuLaunchKernelEx", "gemm(float*)"),
        ("cudaMemcpyAsync", "Memcpy HtoD (Pageable -> Device)"),
        ("cudaMemsetAsync", "Memset"),
    ]
    assert timeline.notices == []
    assert "warning" not in timeline.said


def test_arguments_have_pytorchs_names_and_leave_out_what_was_not_measured(job, trace):
    timeline, place = trace(job(STEP)), {"device": 0, "context": 1, "stream": 7}
    assert timeline["gemm(float*)"].args == {
        **place,
        "correlation": 2,
        "registers per thread": 168,
        "shared memory": 1040,
        "grid": [4096, 1, 1],
        "block": [1, 8, 1],
    }
    copy = {**place, "correlation": 1, "bytes": 5000, "memory bandwidth (GB/s)": 25.0}
    assert timeline.of("gpu_memcpy")[0].args == copy
    assert timeline["Memset"].args == {**place, "correlation": 3, "bytes": 4}
    assert timeline["step"].args == {"domain": "mine", "dtype": "bf16", "flops": 2**40, "bytes": 64}
    assert timeline["cuLaunchKernelEx"].args == {"correlation": 2}


def test_a_graph_launch_has_an_arrow_to_each_of_its_kernels(job, trace):
    nodes = [
        kernel(
            f"node{node}",
            100 * replay + 20 + node,
            100 * replay + 40 + node,
            replay,
            graph_id=5,
            graph_node_id=2**33 + node,
        )
        for replay in (1, 2)
        for node in range(3)
    ]
    calls = [call("cudaGraphLaunch", 100 * replay, 100 * replay + 9, replay) for replay in (1, 2)]
    stray = kernel("stray", 0, 5, 99, cluster_x=2, cluster_y=1, cluster_z=1)
    timeline = trace(job(Process(kernels=[stray, *nodes], host_calls=calls)))
    assert [(tail.start_ns, head.start_ns) for tail, head in timeline.arrows] == [
        (start, start + 20 + node) for start in (100, 200) for node in range(3)
    ]
    assert timeline.arrows[-1][1].args["graph node id"] == 2**33 + 2
    assert "cluster" not in timeline.arrows[-1][1].args
    assert timeline["stray"].args["cluster"] == [2, 1, 1]
    assert "graph id" not in timeline["stray"].args


def test_kernels_that_overlap_on_a_stream_are_side_by_side(job, trace):
    times = {"a": (0, 12), "b": (10, 22), "within": (14, 16), "c": (20, 32), "alone": (40, 50)}
    timeline = trace(job(Process(kernels=[kernel(name, *at) for name, at in times.items()])))
    assert {each.name: each.times for each in timeline.slices} == times
    assert not any(each.inside for each in timeline.slices)
    assert len({each.track for each in timeline.slices}) == 2
    assert timeline["alone"].track == timeline["a"].track
    assert all("GPU 0" in each.row and "stream 7" in each.row for each in timeline.slices)


def test_ranges_nest_on_their_thread_and_those_that_cross_stay_whole(job, trace):
    ranges = [
        span("inner", 0, 40),
        span("outer", 0, 100),
        span("next", 40, 100),
        span("other domain", 90, 130, domain="b"),
        span("elsewhere", 30, 60, thread=101),
        span("first", 10, 50, all_threads=1),
        span("within first", 20, 30, all_threads=1, thread=101),
        span("second", 45, 120, all_threads=1, cut=1),
    ]
    timeline = trace(
        job(
            Process(
                ranges=ranges,
                host_calls=[call("cudaLaunchKernel", 0, 40)],
                kernels=[kernel("k", 50, 60)],
            )
        )
    )
    for row in ranges:
        assert timeline[row["name"]].times == (row["start_ns"] - EPOCH_NS, row["end_ns"] - EPOCH_NS)
    nested = {each.name: each.inside.name for each in timeline.slices if each.inside}
    assert nested == {
        "inner": "outer",
        "next": "outer",
        "cudaLaunchKernel": "inner",
        "within first": "first",
    }
    assert timeline["elsewhere"].row.endswith("thread 101")
    assert "all threads" in timeline["second"].row
    assert timeline["second"].args == {"cut": 1}


def test_any_tangle_of_times_survives_across_batches(job, trace, monkeypatch):
    monkeypatch.setattr("gpufl.exporters.traces.slices._WINDOW_SLICES", 37)
    random = np.random.default_rng(0)

    def tangle(count):
        start = random.choice(300, count, replace=False)
        return enumerate(
            zip(start.tolist(), (start + random.integers(0, 25, count)).tolist(), strict=True)
        )

    ranges = [
        span(f"r{n}", *at, thread=100 + n % 2, all_threads=int(n % 5 == 0)) for n, at in tangle(150)
    ]
    calls = [call(f"cuda{n}", *at, n + 1, thread=100 + n % 3) for n, at in tangle(100)]
    kernels = [
        kernel(f"k{n}", a + 300, b + 300, n % 90 + 1, stream=n % 2) for n, (a, b) in tangle(200)
    ]
    timeline = trace(job(Process(ranges=ranges, host_calls=calls, kernels=kernels)))
    shown = {each.name: [timeline.origin_ns + at for at in each.times] for each in timeline.slices}
    assert shown == {
        row.get("name") or row["symbol"]: [row["start_ns"], row["end_ns"]]
        for row in (*ranges, *calls, *kernels)
    }
    assert timeline.named_arrows == sorted((f"cuda{n % 90}", f"k{n}") for n in range(200))


@pytest.mark.parametrize("end", [3, 90])
def test_a_kernel_that_seems_to_begin_before_its_launch_keeps_its_arrow(job, trace, end):
    early = Process(kernels=[kernel("k", 0, end, 1)], host_calls=[call("cuLaunchKernel", 5, 9, 1)])
    assert [sorted(pair) for pair in trace(job(early)).named_arrows] == [["cuLaunchKernel", "k"]]


def test_nanoseconds_survive_a_month_into_the_capture(job, trace):
    late = 30 * 86400 * 10**9 + 1
    timeline = trace(job(Process(kernels=[kernel("a", 0, 1), kernel("b", late, late + 1001)])))
    assert (timeline["a"].times, timeline["b"].times) == ((0, 1), (late, late + 1001))


def test_unfinished_work_is_marked_where_it_was_launched(job, trace):
    kernels = [kernel("done", 20, 90, 1), kernel("stuck", correlation=2), kernel("unknown")]
    calls = [call("cudaLaunchKernel", 0, 10, 1), call("cudaLaunchKernel", 30, 35, 2)]
    timeline = trace(job(Process(kernels=kernels, host_calls=calls, closed=False)))
    marks = timeline.of("unfinished")
    assert [(each.name, *each.times) for each in marks] == [
        ("stuck", 35, None),
        ("unknown", 90, None),
    ]
    assert marks[0].row.endswith("unfinished")
    assert marks[0].args["correlation"] == 2
    for text in (timeline.said, " ".join(timeline.notices)):
        assert "The capture is incomplete" in text
        assert "2 kernels had not finished" in text


def test_one_pid_on_two_hosts_and_in_two_runs_makes_three_processes(job, trace):
    one = Process(kernels=[kernel("k", 5, 9, 1)], host_calls=[call("cuLaunchKernel", 0, 3, 1)])
    later = dataclasses.replace(one, run=1, kernels=[kernel("k", 6, 9, 1)])
    timeline = trace(job(one), job(dataclasses.replace(one, host="b", rank=3)), job(later))
    assert len({each.track for each in timeline.slices}) == 6
    owners = ["app (pid 100 on a)", "app (pid 100 on a, run 1)", "rank 3: app (pid 100 on b)"]
    ends = sorted(
        [each.row[: each.row.index(")") + 1] for each in pair] for pair in timeline.arrows
    )
    assert ends == [[owner, owner] for owner in owners]


def test_names_stay_text(job, trace):
    names = ['"},{"ph":"X\\', "</script>\n\x1b[2J\x00", "naïve 核", "", "k" * 70_000]
    ranges = [span(name, at, at + 1, domain=name[:50]) for at, name in enumerate(names)]
    timeline = trace(job(Process(ranges=ranges, kernels=[kernel("bad\udcff", 9, 10)])))
    assert [each.name for each in timeline.slices] == [*names, "bad\\xff"]
    assert timeline.slices[0].args == {"domain": names[0]}


def test_damaged_times_still_give_a_trace_that_opens(job, trace):
    wild = {**kernel("wild"), "start_ns": 2**63 - 1, "end_ns": 2**63 - 1, "stream": 2**62}
    timeline = trace(job(Process(kernels=[wild, kernel("backwards", 9, 3)])))
    assert timeline["backwards"].start_ns == timeline["backwards"].end_ns
    assert timeline["wild"].args["stream"] == 2**62
    assert "run backwards" in timeline.said


@pytest.mark.parametrize(
    ("process", "reason"),
    [(Process(), "The kernel pass is empty"), (Process(passes=("sass",)), "--pass kernel")],
)
def test_an_empty_trace_says_why_inside_and_out(job, trace, process, reason):
    timeline = trace(job(process))
    assert timeline.slices == []
    for text in (timeline.said, " ".join(timeline.notices)):
        assert "The trace is empty" in text
        assert reason in text


def test_a_period_keeps_work_whole_and_cuts_ranges(job, trace):
    timeline = trace(job(STEP), "--from", "400ns", "--to", "500ns")
    assert timeline.origin_ns == EPOCH_NS
    assert {each.name: each.times for each in timeline.slices} == {
        "step": (400, 500),
        "cudaStreamSynchronize": (60, 900),
        "gemm(float*)": (301, 777),
    }
    assert timeline.notices == [
        "note: Only a part of the capture was selected: --from 400ns --to 500ns."
    ]


def test_a_range_and_a_rank_select_what_they_own(job, trace):
    def rank(number):
        return Process(
            rank=number,
            ranges=[span("forward", 0, 20, range_id=1), span("backward", 20, 900, range_id=2)],
            host_calls=[call("cuLaunchKernel", 5, 9, 1), call("cudaLaunchKernel", 25, 29, 2)],
            kernels=[kernel(f"f{number}", 100, 200, 1), kernel(f"b{number}", 200, 300, 2)],
        )

    timeline = trace(job(rank(0), rank(1)), "--range", "forward", "--rank", "1")
    assert [each.name for each in timeline.slices] == ["forward", "cuLaunchKernel", "f1"]
    assert timeline.named_arrows == [("cuLaunchKernel", "f1")]


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_a_recorded_capture_is_shown_whole(trace, path):
    capture, timeline = gpufl.open(path), trace(path)
    categories = {
        "kernels": ["kernel"],
        "memcpys": ["gpu_memcpy"],
        "memsets": ["gpu_memset"],
        "host_calls": ["cuda_runtime", "cuda_driver"],
        "ranges": ["user_annotation"],
    }
    tables = {name: getattr(capture, name).to_pylist() for name in categories}
    for name, rows in tables.items():
        slices = (each for category in categories[name] for each in timeline.of(category))
        shown = Counter(tuple(timeline.origin_ns + at for at in each.times) for each in slices)
        assert shown == Counter((row["start_ns"], row["end_ns"]) for row in rows if row["end_ns"])
    assert len(timeline.slices) == sum(map(len, tables.values()))
    calls = {(row["process"], row["correlation_id"]) for row in tables["host_calls"]}
    timed = (row for name in list(tables)[:3] for row in tables[name] if row["end_ns"])
    assert len(timeline.arrows) == sum((r["process"], r["correlation_id"]) in calls for r in timed)
    assert all(
        tail.args["correlation"] == head.args["correlation"] for tail, head in timeline.arrows
    )


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_the_verdict_is_the_reports(export, tmp_path, path):
    export(path, "chrome", tmp_path / "trace.json")
    ours = json.loads((tmp_path / "trace.json").read_text())["otherData"]["gpufl"]
    summary = gpufl.open(path).summary()
    assert ours["complete"] == summary["complete"]
    assert {each for each in ours["warnings"] if "trace is empty" not in each} <= {
        *summary["warnings"]
    }


def test_a_torn_capture_is_exported_and_said_to_be(trace, tmp_path):
    folder = shutil.copytree(OLD / "kernel", tmp_path / "torn")
    (file,) = folder.glob("*.gpufl")
    file.write_bytes(file.read_bytes()[:-5])
    timeline = trace(folder)
    assert len(timeline.of("kernel")) == gpufl.open(OLD / "kernel").kernels.num_rows
    assert timeline.notices[0] == "warning: The capture is incomplete."
    assert "torn" in timeline.said


def test_perfetto_stores_a_name_once(job, export, tmp_path):
    name = "long_name_" * 50
    export(
        job(Process(kernels=[kernel(name, at, at + 1) for at in range(50)])),
        "perfetto",
        tmp_path / "t",
    )
    assert (tmp_path / "t").read_bytes().count(name.encode()) == 1


@pytest.mark.parametrize("form", READERS)
def test_a_name_that_ends_in_gz_is_compressed(job, export, tmp_path, form):
    export(job(STEP), form, tmp_path / "trace.gz")
    assert len(READERS[form](tmp_path / "trace.gz").slices) == 8


def test_a_flood_of_warnings_does_not_hide_the_exports_own(job, trace):
    timeline = trace(job(*(Process(rank=rank, closed=False) for rank in range(30))))
    assert len(timeline.notices) == 23
    assert "more, which `gpufl report` lists" in timeline.notices[-2]
    assert timeline.notices[-1] == "warning: The trace is empty."


def test_fields_that_a_file_lacks_are_left_out(job, trace, export, tmp_path):
    optional = {name for table in FIELDS for name in FIELDS[table].keys() - required_columns(table)}
    # Only a range can do without its bytes, and only a frame without its name.
    lacks = tuple(optional - {"bytes", "name"})
    whole, bare = job(STEP), job(dataclasses.replace(STEP, host="b", lacks=lacks))
    timeline = trace(whole, bare)
    assert (len(timeline.slices), len(timeline.arrows)) == (16, 3)
    assert sorted(len(each.args) for each in timeline.of("kernel")) == [0, 8]
    assert timeline["Memcpy HtoD (Unknown -> Unknown)"].times == (100, 300)
    export(whole, "csv", tmp_path / "tables", bare)
    assert '"HtoD",,,5000' in (tmp_path / "tables" / "memcpys.csv").read_text()
