"""The types of the JSON report's `graphs`."""

from __future__ import annotations

from typing import TypedDict

from gpufl.model.summary import Core


class Replay(TypedDict):
    start_ns: int
    duration_ns: int


class Node(TypedDict):
    node_id: int | None
    name: str
    count: int
    total_ns: int
    own_ns: int
    median_ns: int
    own_median_ns: int


class GraphWork(TypedDict):
    """The sum over all the nodes of a graph that run one kernel, or one kind of copy."""

    name: str
    nodes: int
    count: int
    total_ns: int
    own_ns: int


class Graph(TypedDict):
    process: int
    graph_id: int
    replays: int
    total_ns: int
    own_ns: int
    median_replay_ns: int
    p95_replay_ns: int
    slowest_replay: Replay
    node_count: int
    work_count: int
    nodes: list[Node]
    work: list[GraphWork]


class Keys(Core):
    graphs: list[Graph] | None
    graphs_left_out: int | None
