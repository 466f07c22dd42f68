"""Reads the graph that Dynamo traced, whose nodes know their lines and modules."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from ...format.writing.origins import SourceFrame

if TYPE_CHECKING:
    from torch.fx import GraphModule, Node

_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
# After a graph break, Dynamo goes on in a copy of the function that has such a name.
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+)_at_\d+")
_SUBSCRIPT = re.compile(r"(?:\._modules)?\['?([^]']*)'?\]")


class Operation(NamedTuple):
    name: str
    operator: str
    inputs: tuple[str, ...]
    place: str  # As in generated.Node.
    stack: tuple[SourceFrame, ...]  # It begins in the function that was compiled.


class Traced(NamedTuple):
    inputs: list[str]
    operations: list[Operation]  # In the order in which the model ran them.


def read_traced(module: GraphModule, compiled: CodeType) -> Traced:
    from torch.fx.graph import _parse_stack_trace

    operations = []
    for node in _calls(module):
        summary = _parse_stack_trace(node.stack_trace)
        modules = node.meta.get("nn_module_stack", {}).values()
        operation = Operation(
            node.name,
            getattr(node.target, "__name__", str(node.target)),
            tuple(each.name for each in node.all_input_nodes),
            summary.get_summary_str() if summary else "",
            tuple(stack_of(node.stack_trace or "", modules, compiled)),
        )
        operations.append(operation)
    inputs = [node.name for node in module.graph.nodes if node.op == "placeholder"]
    return Traced(inputs, operations)


def _calls(module: GraphModule) -> Iterator[Node]:
    """Yield the calls, and those of subgraphs such as the body of a checkpoint."""
    for node in module.graph.nodes:
        if node.op.startswith("call_"):
            yield node
        elif node.op == "get_attr" and hasattr(inner := getattr(module, node.target, 0), "graph"):
            yield from _calls(inner)


def stack_of(
    trace: str, modules: Iterable[tuple[str, type]], compiled: CodeType
) -> Iterator[SourceFrame]:
    """Yield the trace's frames, with each module just outside the frame of its `forward`."""
    frames = [
        SourceFrame("python", _RESUMED.sub(r"\1", name), file, int(line))
        for file, line, name in _FRAME.findall(trace)
    ]
    if frames and frames[0].file == compiled.co_filename:
        first = frames.pop(0)
        name = _RESUMED.sub(r"\1", function_name(compiled))
        yield first._replace(name=name) if name.endswith(first.name) else first
    # Dynamo leaves out the frames of torch.nn's own modules. Such a module waits for the next one.
    waiting = []
    for module, forward in _modules(modules):
        waiting.append(module)
        if forward and (at := _index_in(frames, forward)) is not None:
            yield from (*frames[:at], *waiting, frames[at]._replace(name=function_name(forward)))
            frames, waiting = frames[at + 1 :], []
    yield from (*frames, *waiting)


def function_name(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)


def _index_in(frames: Sequence[SourceFrame], code: CodeType) -> int | None:
    lines = {line for _, _, line in code.co_lines()}
    places = (at for at, each in enumerate(frames) if each.file == code.co_filename)
    return next((at for at in places if frames[at].line in lines), None)


def _modules(modules: Iterable[tuple[str, type]]) -> Iterator[tuple[SourceFrame, CodeType | None]]:
    """Yield a frame for each entry of a node's nn_module_stack, and the code of its `forward`.

    An entry's path is an expression such as `L['self'].layers.0`. The compiled function's own
    module is only known from the stack at run time, so the names below it start with a dot.
    """
    roots = {"L.self": "", "L.args.0": ""}  # The second is `self` as a decorator passes it on.
    for expression, kind in modules:
        path = _SUBSCRIPT.sub(r".\1", expression)
        root = next((each for each in roots if path.startswith(f"{each}.")), path)
        if root == path:
            roots[root] = kind.__name__
        frame = SourceFrame("module", roots[root] + path[len(root) :], detail=kind.__name__)
        forward = getattr(kind, "forward", None)
        yield frame, getattr(forward and inspect.unwrap(forward), "__code__", None)
