"""A graph's totals for each kernel, and its slowest replay."""

from pathlib import Path

import pytest
from support.timeline_rows import T0, filtered, kernel, span, stored, summary

from gpufl.cli import main
from gpufl.sections import graphs


def replay(start, launch, slow=0, graph_id=7):
    """Three short nodes named `small` outweigh the one named `large`."""
    lengths = [("small", 10), ("large", 25), ("small", 10), ("small", 10 + slow)]
    return [
        kernel(begin, begin + length, name, launch, graph_id=graph_id, graph_node_id=node + 1)
        for node, (name, length) in enumerate(lengths)
        for begin in [start + 30 * node]
    ]


def totals(graph):
    return [(each["name"], each["nodes"], each["count"], each["own_ns"]) for each in graph["work"]]


def test_nodes_of_one_name_add_up_within_their_own_graph(tmp_path):
    capture = stored(
        tmp_path,
        kernels=[*replay(0, 1), *replay(200, 2, slow=7), *replay(400, 3, graph_id=8)],
        memsets=[span(15, 20, correlation_id=1, graph_id=7, graph_node_id=9)],
    )
    first, second = filtered(capture)["graphs"]
    assert totals(first) == [("small", 3, 6, 67), ("large", 1, 2, 50), ("memset", 1, 1, 5)]
    assert totals(second) == [("small", 3, 3, 30), ("large", 1, 1, 25)]
    assert first["slowest_replay"] == {"start_ns": T0 + 200, "duration_ns": 107}
    (late,) = filtered(capture, start_ns=256, end_ns=350)["graphs"]
    assert totals(late) == [("small", 2, 2, 27)]


def test_the_totals_count_the_nodes_that_are_not_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_NODES", 1)
    (graph,) = summary(tmp_path, kernels=replay(0, 1))["graphs"]
    assert [node["name"] for node in graph["nodes"]] == ["large"]
    assert (totals(graph), graph["work_count"]) == ([("small", 3, 3, 30)], 2)


@pytest.mark.parametrize(
    ("form", "row"),
    [
        ("text", "scramble 100 1,000 4.20 ms 100.0%"),
        ("markdown", "`scramble` | 100 | 1,000 | 4.20 ms | 100.0%"),
    ],
)
def test_reports_give_a_recorded_graph_s_total_for_its_kernel(capsys, form, row):
    capture = Path(__file__).parents[1] / "recorded" / "planted-launch_bound_healthy"
    assert main(["report", str(capture), "--format", form]) == 0
    assert row in " ".join(capsys.readouterr().out.split())
