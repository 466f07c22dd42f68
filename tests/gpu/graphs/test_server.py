"""PyTorch's graphs, recorded as whole replays and by node."""

import sys
from pathlib import Path

import pytest


def test_a_replay_takes_as_long_as_its_nodes_do(machine):
    server = [sys.executable, Path(__file__).with_name("server.py")]
    whole, by_node = (
        machine.launch(server, "--graphs", way).whole().summary["graphs"]
        for way in ("replays", "nodes")
    )
    assert [(each["replays"], each["node_count"]) for each in whole] == [(40, None)] * 2
    medians = {each["graph_id"]: each["median_replay_ns"] for each in by_node}
    for graph in whole:
        assert graph["median_replay_ns"] == pytest.approx(medians[graph["graph_id"]], rel=0.25)
