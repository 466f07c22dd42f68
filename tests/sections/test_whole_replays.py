"""Captures in which a graph has one row for each replay, and none for its nodes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.diffing import looping, sampled
from support.made_up import write_job

import gpufl
from gpufl.cli import main

RECORDED = Path(__file__).parents[1] / "recorded" / "server-replays"
REPLAYS = {"options": {"graphs": "replays"}}


def serving(graphs, **process):
    """Each step replays every graph, whose lengths are in us, and then runs one kernel."""
    step = {(f"CUDA graph {number}", 0): us for number, us in graphs.items()}
    made = looping(step | {("sample", 1000): 20}, 40, **REPLAYS | process)
    made.kernels["graph_id"] = np.tile([*graphs, 0], 40)
    made.kernels["correlation_id"] = 1 + np.arange(len(made.kernels["graph_id"]))
    return made


def test_no_rule_blames_a_replay_and_the_next_step_is_to_see_its_nodes(tmp_path, capsys):
    job = write_job(tmp_path / "replays", serving({7: 5000}))
    summary = gpufl.open(job).summary()
    assert summary["findings"] == []
    (graph,) = summary["graphs"]
    assert (graph["replays"], graph["median_replay_ns"]) == (40, 5_000_000)
    assert [graph[key] for key in ("node_count", "work_count", "nodes", "work")] == [None] * 4
    assert (summary["kernels"][0]["shape"], summary["kernels"][0]["variants"]) == (None, [])
    assert main(["report", str(job)]) == 0
    text = capsys.readouterr().out
    assert "2 launches a step" in text
    assert "Next: gpufl launch --graphs nodes COMMAND" in text

    # A kernel that takes as much of the step is a finding.
    plain = write_job(tmp_path / "plain", looping({("big", 1000): 5000, ("sample", 1000): 20}, 40))
    assert [each["kind"] for each in gpufl.open(plain).summary()["findings"]] == ["dominant_work"]


def test_a_kernel_that_only_another_pass_saw_may_have_run_in_a_graph(tmp_path):
    job = write_job(tmp_path / "job", serving({7: 100}), sampled(selected=500))
    kernels = {each["name"]: each["launches"] for each in gpufl.open(job).summary()["kernels"]}
    assert kernels == {"CUDA graph 7": 40, "sample": 40, "k": None}


def test_diff_judges_replays_only_against_replays(tmp_path, capsys):
    def gate(before, after):
        sides = [write_job(tmp_path / str(next(numbers)), each) for each in (before, after)]
        status = main(["diff", *map(str, sides), "--fail-above", "5"])
        return status, " ".join(capsys.readouterr().out.split())

    numbers = iter(range(10))
    assert gate(serving({7: 5000}), serving({9: 5000}))[0] == 0
    status, text = gate(serving({7: 5000}), serving({9: 6000}))
    assert (status, "CUDA graph 9" in text, "CUDA graph 7" in text) == (1, True, False)
    assert "matched by number" in gate(serving({7: 50, 9: 90}), serving({9: 50, 11: 90}))[1]
    status, text = gate(looping({"inner": 4000, ("sample", 1000): 20}, 40), serving({7: 5000}))
    assert (status, "The values of --graphs differ" in text) == (4, True)
    # A capture() that began after CUDA recorded the nodes, whatever it asked for.
    late = {"notes": [{"note": "readiness", "state": "ready", "from_first_kernel": False}]}
    nodes = looping({"inner": 4000, ("sample", 1000): 20}, 40, **REPLAYS, **late)
    assert gate(nodes, serving({7: 5000}))[0] == 4


def test_diff_calls_no_kernel_faster_or_gone_for_being_hidden_in_a_replay(tmp_path, capsys):
    nodes = looping({"inner": 4000, ("sample", 1): 900, ("sample", 1000): 20}, 40)
    sides = write_job(tmp_path / "nodes", nodes), write_job(tmp_path / "whole", serving({7: 4900}))
    assert main(["diff", *map(str, sides), "--format", "json"]) == 0
    statuses = [each["status"] for each in json.loads(capsys.readouterr().out)["kernels"]]
    assert statuses == [None] * 3


def test_a_recorded_server_has_its_steps_graphs_lines_and_traces(tmp_path):
    """This is tests/gpu/graphs/server.py on an H200, which other programs were using too."""
    capture = gpufl.open(RECORDED)
    summary = capture.summary()
    assert summary["complete"]
    assert [graph["replays"] for graph in summary["graphs"]] == [40, 40]
    # The first of the 80 tokens is part of the warm-up.
    assert (summary["steps"]["count"], summary["steps"]["launches"]) == (79, 2)
    replays_ns = sum(graph["total_ns"] for graph in summary["graphs"])
    line = summary["call_sites"][0]
    assert (line["function"], line["launches"], line["gpu_ns"]) == ("generate", 80, replays_ns)
    assert summary["ranges"][0]["gpu_ns"] > replays_ns
    assert not any("CUDA graph" in each["title"] for each in summary["findings"])

    trace, page = tmp_path / "trace.json", tmp_path / "page.html"
    assert main(["export", str(RECORDED), "-o", str(trace)]) == 0
    events = json.loads(trace.read_text())["traceEvents"]
    replays = [each for each in events if each.get("name", "").startswith("CUDA graph")]
    assert sum(each["dur"] for each in replays) == pytest.approx(replays_ns / 1000)
    assert not any("grid" in each["args"] for each in replays)
    assert main(["report", str(RECORDED), "-o", str(page)]) == 0
    assert "CUDA graph 5" in page.read_text()
