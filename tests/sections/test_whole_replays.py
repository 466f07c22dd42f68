"""Captures in which a graph has one row for each replay, and none for its nodes."""

import numpy as np
from support.diffing import looping, sampled
from support.made_up import write_job

import gpufl
from gpufl.cli import main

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
