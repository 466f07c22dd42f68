"""The ids of a Chrome trace's arrows, by which TraceLens ties work to its launch call."""

import json

import pytest
from exporters.rows import call, kernel
from support.machine import ROOT
from support.made_up import Process

import gpufl

CALLS, WORK = ("cuda_runtime", "cuda_driver"), ("kernel", "gpu_memcpy", "gpu_memset")


def linked(path):
    """Returns what each call's correlation id leads to: the arrow with that id, then its track."""
    events = json.loads(path.read_text())["traceEvents"]
    heads = {each["id"]: (each["pid"], each["tid"]) for each in events if each["ph"] == "f"}
    slices = [each for each in events if each.get("cat") in CALLS + WORK]
    placed = {(each["args"]["correlation"], each["pid"], each["tid"]): each for each in slices}
    ids = {each["args"]["correlation"] for each in slices if each["cat"] in CALLS}
    return [placed[(number, *heads[number])] for number in sorted(ids & heads.keys())]


def test_correlation_ids_lead_to_all_the_work_of_a_recorded_transformer(export, tmp_path):
    path = ROOT / "tests" / "recorded" / "transformer"
    export(path, "chrome", tmp_path / "trace.json")
    found, capture = linked(tmp_path / "trace.json"), gpufl.open(path)
    assert len(found) == sum(map(len, (capture.kernels, capture.memcpys, capture.memsets)))
    kernel_ms = sum(each["dur"] for each in found if each["cat"] == "kernel") / 1000
    assert kernel_ms == pytest.approx(48.7, abs=0.05)


def launches(name, ids, **more):
    return Process(
        host_calls=[call("cuLaunchKernel", 10 * at, 10 * at + 2, n) for at, n in enumerate(ids)],
        kernels=[kernel(f"{name}{n}", 10 * at + 5, 10 * at + 9, n) for at, n in enumerate(ids)],
        **more,
    )


def test_of_processes_that_share_an_id_the_first_keeps_it_in_each_file(job, export, tmp_path):
    capture = job(launches("a", [5, 6], rank=0), launches("b", [6, 7], rank=1))
    export(capture, "chrome", tmp_path / "all.json")
    assert [each["name"] for each in linked(tmp_path / "all.json")] == ["a5", "a6", "b7"]
    export(capture, "chrome", tmp_path / "out", "--per-rank")
    assert [each["name"] for each in linked(tmp_path / "out" / "rank-1.json")] == ["b6", "b7"]


def test_the_further_nodes_of_a_graph_take_no_other_calls_id(job, export, tmp_path):
    waits = [call("cudaStreamSynchronize", 100 + n, 101 + n, n) for n in range(2, 30)]
    nodes = [kernel(f"node{n}", 10 + n, 11 + n, 1, graph_id=1) for n in range(9)]
    process = Process(host_calls=[call("cuGraphLaunch", 0, 5, 1), *waits], kernels=nodes)
    export(job(process), "chrome", tmp_path / "trace.json")
    assert [each["args"]["correlation"] for each in linked(tmp_path / "trace.json")] == [1]


def test_no_id_leads_from_a_call_to_itself(job, export, tmp_path):
    early = Process(kernels=[kernel("k", 0, 3, 1)], host_calls=[call("cuLaunchKernel", 5, 9, 1)])
    export(job(early), "chrome", tmp_path / "trace.json")
    assert linked(tmp_path / "trace.json") == []


def test_huge_correlation_ids_give_ids_that_javascript_holds(job, export, tmp_path):
    export(job(launches("a", [2**63 - 1, 2**63 - 2])), "chrome", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({each["id"] for each in events if each["ph"] == "s" and each["id"] < 2**53}) == 2
