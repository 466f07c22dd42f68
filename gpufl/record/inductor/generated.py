"""Reads what Inductor keeps of a compiled graph: its last FX graph, and its wrapper."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_PLACE = re.compile(r"\s*#.*? (File: .*|No stacktrace found.*)")
_NODE = re.compile(r'\s+(\w+)(?:: "[^"]*")? = (?:torch\.ops\.\w+\.(\w+)[\w.]*)?([^;]*)')
_PARAMETER = re.compile(r'[(,] ?(\w+)(?:: "[^"]*")?(?=[,)])')
_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")

_COMMENT = re.compile(r" +# .*Source Nodes: \[(.*)\], Original ATen: \[(.*)\]")
_BUFFER = re.compile(r"\bbuf\d+\b")
_LAUNCH = re.compile(r" +(?:\w+ = )?(\w+\.run|(?:extern_kernels|torch|aten)\.(?!cuda\.)[\w.]+)\(")


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    place: str  # This is FX's summary of the innermost frame, with the line's text.


class Graph(NamedTuple):
    inputs: list[str]
    nodes: dict[str, Node]  # By name, in order.
    outputs: list[str]


class Launch(NamedTuple):
    lines: list[int]  # Those of the wrapper that launch it, or prepare its buffers.
    function: str
    # The names of the nodes that it comes from, in order. Dynamo's name stands for a forward node.
    sources: list[str]
    operators: list[str]
    buffers: set[str]  # Those that it reads or writes.


def read_graph(text: str) -> Graph:
    """Parse the output of GraphModule.print_readable(), without the subgraphs that follow it."""
    graph, place = Graph([], {}, []), ""
    for line in text.split("\n"):
        if line.startswith("    def forward("):
            graph.inputs.extend(_PARAMETER.findall(line)[1:])
        elif line.startswith("        return "):
            graph.outputs.extend(line.partition("return ")[2].strip("()[],").split(", "))
            break
        elif comment := _PLACE.fullmatch(line):
            place = comment[1] if comment[1].startswith("File") else ""
        elif node := _NODE.match(line):
            inputs = tuple(_WORD.findall(node[3]))
            graph.nodes[node[1]] = Node(node[2] or "getitem", inputs, place)
    return graph


def read_launches(wrapper: str) -> Iterator[Launch]:
    """Yield the calls that a comment describes. A call that has none is left out."""
    comment: re.Match[str] | None = None
    lines: list[int] = []
    for number, line in enumerate(wrapper.split("\n"), 1):
        if found := _COMMENT.fullmatch(line):
            comment, lines = found, []
        elif comment:
            lines.append(number)
            if call := _LAUNCH.match(line):
                sources, operators = (re.findall(r"[\w.]+", each) for each in comment.groups())
                buffers = set(_BUFFER.findall(line))
                yield Launch(lines, call[1], sources, operators, buffers)
                comment = None
        elif "= workspace_" in line:
            lines.append(number)  # This sums up the partial results of the last launch.
