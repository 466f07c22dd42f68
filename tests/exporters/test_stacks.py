"""Stacks in the tables, in the traces and as folded stacks."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exporters.rows import kernel
from support.made_up import Process
from support.made_up_stacks import Frames, backward, installed, launching, line, module, operator

import gpufl
from gpufl.cli import main

STEP, LOG = line("/app/train.py", 9, "step"), line("/app/train.py", 12, "step")
FORWARD = [
    STEP,
    module("Net", "Net"),
    line("/app/net.py", 4, "Net.forward"),
    module("Net.fc", "Linear"),
    installed("torch/nn/modules/linear.py", 134, "Linear.forward"),
]
WORK = [
    ([*FORWARD, operator("aten::linear"), operator("aten::mm")], "_Z4gemmi", 500),
    ([*FORWARD, backward("MmBackward0")], "gemm_back", 300),
    ([], "lost", 20),
]
CHARGED = ["file", "line", "function", "module", "backward", "operator"]


def rows(table, columns):
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


def folded(export, capture, tmp_path, *more):
    said = export(capture, "collapsed", tmp_path / "out", *more)
    *lines, last = (tmp_path / "out").read_text().split("\n")
    assert last == ""
    weights = {stack: int(ns) for stack, _, ns in (each.rpartition(" ") for each in lines)}
    assert len(weights) == len(lines)
    return weights, said


def test_work_and_its_calls_have_the_line_and_module_that_the_report_charges(job):
    capture = gpufl.open(job(launching(*WORK, syncs=[[LOG]])))
    expected = [
        ("/app/net.py", 4, "Net.forward", "fc", False, "aten::mm"),
        ("/app/net.py", 4, "Net.forward", "fc", True, None),
        (None,) * 6,
    ]
    assert rows(capture.kernels, CHARGED) == expected
    assert rows(capture.host_calls, CHARGED) == [
        *expected,
        ("/app/train.py", 12, "step", None, False, None),
    ]
    assert rows(capture.kernels, ["short_name", "duration_ns"]) == [
        ("gemm", 500),
        ("gemm_back", 300),
        ("lost", 20),
    ]


def test_a_call_site_leads_to_its_whole_stack_in_its_own_process(job, export, tmp_path):
    path = job(launching(*WORK, rank=0), launching(([LOG], "sum", 5), *WORK, rank=1))
    capture = gpufl.open(path)
    frames = {(row["process"], row["frame_id"]): row for row in capture.frames.to_pylist()}

    def stack(process, at):
        frame = frames[process, at]
        above = stack(process, frame["parent_id"]) if frame["parent_id"] else []
        return [*above, (frame["kind"], frame["name"], frame["line"], frame["owner"])]

    sites = rows(capture.kernels, ["name", "process", "call_site"])
    assert [stack(*site) for name, *site in sites if name == "gemm_back"] == 2 * [
        [
            ("python", "step", 9, "user"),
            ("module", "Net", None, None),
            ("python", "Net.forward", 4, "user"),
            ("module", "Net.fc", None, None),
            ("python", "Linear.forward", 134, "framework"),
            ("backward", "MmBackward0", None, None),
        ]
    ]
    export(path, "parquet", tmp_path / "tables", "--rank", "1")
    for name in ("frames", "kernels"):
        of_rank = [row for row in getattr(capture, name).to_pylist() if row["process"] == 1]
        assert pq.ParquetFile(tmp_path / "tables" / f"{name}.parquet").read().to_pylist() == of_rank


def test_a_capture_without_stacks_has_null_lines_and_no_frames(job):
    capture = gpufl.open(job(Process(kernels=[kernel("k", 0, 7), kernel("stuck")])))
    assert rows(capture.kernels, ["duration_ns", "call_site", *CHARGED]) == [
        (7, *[None] * 7),
        (None,) * 8,
    ]
    assert capture.frames.num_rows == 0


def test_a_long_table_keeps_the_derived_texts_in_one_dictionary(job, monkeypatch):
    monkeypatch.setattr("gpufl.api.reading._MANY_ROWS", 3)
    kernels = gpufl.open(job(launching(*WORK), launching(([LOG], "sum", 5)))).kernels
    assert pa.types.is_dictionary(kernels["file"].type)
    assert pa.types.is_large_string(kernels["name"].type)
    totals = kernels.group_by("file", use_threads=False).aggregate([("duration_ns", "sum")])
    by_file = dict(rows(totals, ["file", "duration_ns_sum"]))
    assert by_file == {"/app/net.py": 800, None: 20, "/app/train.py": 5}


def test_a_trace_gives_each_slice_its_stack_and_the_work_its_line(job, trace):
    timeline = trace(job(launching(([LOG], "sum", 5), rank=0), launching(*WORK, syncs=[[LOG]])))
    back = timeline["gemm_back"]
    assert [re.sub(r"\(.*torch/", "(torch/", frame) for frame in back.stack] == [
        "step (/app/train.py:9)",
        "[module] Net (Net)",
        "Net.forward (/app/net.py:4)",
        "[module] Net.fc (Linear)",
        "Linear.forward (torch/nn/modules/linear.py:134)",
        "[backward] MmBackward0",
    ]
    charged = {"line": "/app/net.py:4", "module": "fc"}
    assert back.args.items() >= {**charged, "backward": "MmBackward0"}.items()
    assert timeline["gemm(int)"].args.items() >= {**charged, "operator": "aten::mm"}.items()
    assert all(call.stack == work.stack for call, work in timeline.arrows)
    assert len(timeline.arrows) == 4
    assert timeline["cudaStreamSynchronize"].args["line"] == "/app/train.py:12"
    assert timeline["cudaStreamSynchronize"].stack == timeline["sum"].stack != []
    assert timeline["lost"].stack == []
    assert "line" not in timeline["lost"].args


def test_a_trace_names_the_function_that_has_no_line(job, trace):
    bare = {"kind": "source", "name": "solve", "file": "/app/a.out"}
    assert trace(job(launching(([bare], "sum", 5))))["sum"].args["line"] == "solve"


def test_a_ranks_chrome_file_has_only_its_own_frames(job, export, tmp_path):
    capture = job(launching(([LOG], "sum", 5), rank=0), launching(*WORK, rank=1))
    export(capture, "chrome", tmp_path / "ranks", "--per-rank")
    files = [json.loads((tmp_path / "ranks" / f"rank-{n}.json").read_text()) for n in (0, 1)]
    assert [len(each["stackFrames"]) for each in files] == [1, 8]


def test_folded_stacks_end_in_the_kernel_and_add_up_ranks_and_shapes(job, export, tmp_path):
    shapes = [([STEP, operator("aten::mm", inputs)], "gemm", 7) for inputs in ("[1]", "[2]")]
    capture = job(launching(*WORK[1:], rank=0), launching(*WORK[1:], *shapes, rank=1))
    stack = (
        "step (/app/train.py:9);[module] Net (Net);Net.forward (/app/net.py:4);"
        "[module] Net.fc (Linear);Linear.forward (torch/nn/modules/linear.py:134);"
        "[backward] MmBackward0;gemm_back"
    )
    assert folded(export, capture, tmp_path)[0] == {
        stack: 600,
        "[no stack];lost": 40,
        "step (/app/train.py:9);aten::mm;gemm": 14,
    }
    assert folded(export, capture, tmp_path, "--rank", "0", "--to", "100ns")[0] == {stack: 100}


def test_the_folded_lines_of_one_caller_stand_together(job, export, tmp_path):
    capture = job(launching(([STEP], "a", 9), ([LOG], "b", 5), ([STEP, LOG], "c", 1)))
    assert [stack[-1] for stack in folded(export, capture, tmp_path)[0]] == ["a", "c", "b"]


def test_folded_weights_are_the_reports_own_times(job, export, tmp_path):
    frames = Frames()
    site = {"call_site": frames.site(STEP)}
    overlapping = [kernel("a", 0, 100, **site), kernel("b", 60, 150, **site), kernel("stuck")]
    copy = {"kind": "HtoD", "start_ns": 5, "end_ns": 9, **site}
    capture = job(frames.process(kernels=overlapping, memcpys=[copy]))
    weights = folded(export, capture, tmp_path)[0]
    reported = {each["name"]: each["own_ns"] for each in gpufl.open(capture).summary()["kernels"]}
    assert reported["b"] == 50
    by_leaf = {stack.rpartition(";")[2]: ns for stack, ns in weights.items()}
    assert by_leaf == {"a": reported["a"], "b": reported["b"], "memcpy HtoD": 4}


def test_no_name_breaks_a_folded_line(job, capfd):
    name = "a;b\nc\r\u2028 核"
    capture = job(launching(([line(name, 1, name), operator(" ")], f"{name} 12", 5)))
    assert main(["export", str(capture), "--format", "collapsed", "-o", "-"]) == 0
    (written,) = capfd.readouterr().out.splitlines()
    safe = r"a,b\nc\r\u2028 核"
    caller, unnamed, leaf = written.split(";")
    assert (caller, unnamed) == (f"{safe} ({safe}:1)", "[unnamed]")
    assert leaf.endswith("核_12 5")


@pytest.mark.parametrize(
    ("process", "expected", "reason"),
    [
        (Process(kernels=[kernel("k", 0, 7)]), {"[no stack];k": 7}, "The work has no stacks"),
        (Process(passes=("sass",)), {}, "only the kernel pass has times"),
    ],
)
def test_folded_stacks_say_what_the_capture_lacks(job, export, tmp_path, process, expected, reason):
    weights, said = folded(export, job(process), tmp_path)
    assert weights == expected
    assert reason in said
