"""Finds the traced operation that each of a wrapper's launches is charged to."""

from __future__ import annotations

import enum
import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, takewhile
from typing import NamedTuple

from ...format.writing.origins import Caller, Origin, SourceFrame
from .generated import Graph, Launch, read_graph, read_launches
from .traced import Traced

Stack = tuple[SourceFrame, ...]

_BACKWARD = SourceFrame("backward", "CompiledFunctionBackward")
_OTHER_SOURCE = "Inductor's cache holds this code under the names of other source"
_MOST_NAMED = 8


class Work(enum.IntEnum):
    """A fused kernel is charged to the last of its operations that ranks highest here.

    A product's own kernel is never ranked. In any other, a product stands only for its bias, or
    for the layout of its inputs.
    """

    VIEW = enum.auto()
    PRODUCT = enum.auto()
    COPY = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()


_WORK = {
    Work.VIEW: r"^(view|view_as|reshape|permute|t|transpose|expand|expand_as|(un)?squeeze|getitem"
    r"|getattr|slice|select|narrow|(un)?flatten|split|split_with_sizes|chunk|unbind|detach|alias)$",
    Work.PRODUCT: r"mm$|^(addmm|mv|linear|einsum)|matmul|^conv(\d|_t|olution)|attention",
    Work.COPY: r"^(to|float|half|bfloat16|type_as|convert_element_type|contiguous|clone|copy_?)$",
    Work.REDUCTION: r"(^|(?<!clamp)_)(sum|mean|var|std|norm|softmax|a?max|a?min|prod|any|all"
    r"|loss|entropy)(_|$)|pool|^(arg|cum|logsumexp|normalize|sort|topk)",
}


@cache
def _work(operator: str) -> Work:
    return next((work for work in _WORK if re.search(_WORK[work], operator)), Work.ELEMENTWISE)


class Generated(NamedTuple):
    """The texts of one compiled graph."""

    path: str
    wrapper: str
    graph: str


class _Source(NamedTuple):
    work: Work
    stack: Stack


_Sources = dict[str, _Source]


def find_origins(
    traced: Traced, forward: Generated, backward: Generated | None, caller: Caller
) -> Iterator[Origin]:
    """Yield the origins in the backward wrapper if one is given, and otherwise in the forward."""
    graph, launches = read_graph(forward.graph), list(read_launches(forward.wrapper))
    has_same_names = _has_same_names(traced, graph, launches)
    named = _by_name(traced) if has_same_names else {}
    gradients: _Sources = {}
    marks = []
    if backward:
        gradients, others = _backward_sources(traced, graph, read_graph(backward.graph))
        named = others | named
        launches, marks = list(read_launches(backward.wrapper)), [_BACKWARD]
    path = (backward or forward).path
    yield Origin(path, 0, tuple(marks), caller=caller)
    for at, launch in enumerate(launches):
        charged = launch if launch.sources else _reader(launch, launches[at + 1 :])
        own = [gradients[name] for name in charged.sources if name in gradients]
        names = (name for name in charged.sources if name not in gradients)
        recomputed = [named[name] for name in names if name in named]
        stack, note = _charge(charged.function, own or recomputed, recomputed if own else [])
        if not stack and not has_same_names:
            note = _OTHER_SOURCE
        name = _listed([each.rpartition(".")[2] for each in launch.operators])
        for line in launch.lines:
            frames = (*stack, *marks, SourceFrame("compiled", name, path, line, note))
            yield Origin(path, line, frames, caller=caller)


def _reader(launch: Launch, later: list[Launch]) -> Launch:
    """Return the launch that one without sources works for, as by laying a weight out anew."""
    return next((each for each in later if each.sources and each.buffers & launch.buffers), launch)


def _charge(function: str, sources: list[_Source], others: list[_Source]) -> tuple[Stack, str]:
    """Return the stack that a launch is charged to, and a phrase that names its other lines."""
    if not function.startswith(("triton_", "multi_kernel")):
        # The earlier sources only made the inputs of this call.
        return sources[-1].stack if sources else (), ""
    if not (sources := [each for each in sources if each.stack]):
        return (), ""
    products = [each for each in sources if each.work == Work.PRODUCT and "_tem_" in function]
    stack = max(reversed(products or sources), key=lambda each: each.work).stack
    lines = {_line(each.stack) for each in (*sources, *others) if each.work > Work.VIEW}
    rest = sorted(lines - {_line(stack), ("", 0)})
    fused = _listed([f"{os.path.basename(file)}:{line}" for file, line in rest])
    return stack, fused and f"fused with {fused}"


def _listed(words: Sequence[str]) -> str:
    return ", ".join([*words[:_MOST_NAMED], "..."] if len(words) > _MOST_NAMED else words)


def _line(stack: Stack) -> tuple[str, int]:
    return next(((each.file, each.line) for each in reversed(stack) if each.line), ("", 0))


def _shared(stacks: Sequence[Stack]) -> Stack:
    """Return what holds for work that has one of these stacks: how all begin, and how all end."""
    if len(distinct := set(stacks)) < 2:
        return distinct.pop() if distinct else ()
    levels = takewhile(lambda level: len(set(level)) == 1, zip(*distinct, strict=False))
    outer = tuple(level[0] for level in levels)
    lines = zip(*([f for f in reversed(each[len(outer) :]) if f.line] for each in distinct))  # noqa: B905
    inner = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, lines)]
    return (*outer, *reversed(inner))


def _by_name(traced: Traced) -> dict[str, _Source]:
    """Each subgraph names its own nodes, so several operations can have one name."""
    operations = defaultdict(list)
    for each in traced.operations:
        operations[each.name].append(each)
    return {
        name: _Source(_work(same[0].operator), _shared([each.stack for each in same]))
        for name, same in operations.items()
    }


def _code(place: str) -> str:
    """Return a line's text, without what moving or reformatting it would change."""
    return "".join(place.partition(", code: ")[2].partition("#")[0].split())


def fits(traced: Traced, forward: Generated) -> bool:
    """Return whether the generated code uses this graph's names."""
    return _has_same_names(traced, read_graph(forward.graph), list(read_launches(forward.wrapper)))


def under_names_of(traced: Traced, twin: Traced) -> Traced:
    """Return a graph with its own stacks and all else from its twin, if they match step by step."""
    own, others = traced.operations, twin.operations
    if [each.operator for each in own] != [each.operator for each in others]:
        return traced
    pairs = zip(own, others, strict=True)
    return twin._replace(operations=[other._replace(stack=each.stack) for each, other in pairs])


def _has_same_names(traced: Traced, graph: Graph, launches: list[Launch]) -> bool:
    """Dynamo names nodes after variables, and the cache also serves source with other variables."""
    names = {each.name for each in traced.operations} | graph.nodes.keys()
    if not all(name in names for launch in launches for name in launch.sources):
        return False
    live = [_code(each.place) for each in traced.operations]
    cached = [_code(node.place) for node in graph.nodes.values()]
    if set(cached) <= {*live, ""}:
        return True
    # Some lines have been edited, so the same variables must still be assigned in the same order.
    later = _assigned(live)
    return all(each in later for each in _assigned(cached))


def _assigned(texts: list[str]) -> Iterator[str]:
    return (found[1] for text, _ in groupby(texts) if (found := re.match(r"([\w,]+)=", text)))


def _backward_sources(traced: Traced, forward: Graph, backward: Graph) -> tuple[_Sources, _Sources]:
    """Return the sources of the backward nodes that depend on a gradient, and of the others.

    Such a node gives only its innermost line, which every layer of a model shares. The parameters
    that it works on and its place in the order tell those apart.
    """
    places = {each.place for each in traced.operations} | {""}
    has_moved = any(node.place not in places for node in backward.nodes.values())
    key = _code if has_moved else str
    at_place = defaultdict(list)
    for at, each in enumerate(traced.operations):
        at_place[key(each.place)].append(at)
    # A line that is nowhere to be found has become one of those that the cached graph lacks.
    cached = {key(node.place) for node in forward.nodes.values()}
    edited = [at for at, each in enumerate(traced.operations) if key(each.place) not in cached]

    users = _parameter_users(traced, forward, backward)
    flowing = {name for name in backward.inputs if name.startswith("tangents_")}
    ordered, others = {}, {}
    for name, node in backward.nodes.items():
        here = at_place[key(node.place)] or edited
        # A node has no line if a pass made it, or if only torch.nn's own modules led to it.
        found = sorted(users[name].intersection(here)) if users[name] else []
        found = found or (here if node.place else [])
        if flowing.intersection(node.inputs):
            flowing.add(name)
            ordered[name] = found
        elif name not in forward.nodes:  # Comments give Dynamo's name for a recomputed node.
            others[name] = found

    @cache
    def stack(chosen: tuple[int, ...]) -> Stack:
        return _shared([traced.operations[at].stack for at in chosen])

    def sources(names: Iterable[str], chosen: Iterable[list[int]]) -> _Sources:
        return {
            name: _Source(_work(backward.nodes[name].operator), stack(tuple(each)))
            for name, each in zip(names, chosen, strict=True)
        }

    return sources(ordered, _descending(list(ordered.values()))), sources(others, others.values())


def _parameter_users(traced: Traced, forward: Graph, backward: Graph) -> dict[str, set[int]]:
    """Return, by backward node, the operations that use the parameter that it certainly works on.

    A node works on the parameter whose gradient it makes, and a product on the one that it reads.
    """
    users: dict[str, set[int]] = defaultdict(set)
    if not len(traced.inputs) == len(forward.inputs) == len(backward.outputs):
        return users  # Inputs were merged or split on the way, so their positions have changed.
    using = defaultdict(set)
    for at, each in enumerate(traced.operations):
        for name in each.inputs:
            using[name].add(at)
    nodes = {**forward.nodes, **backward.nodes}

    def through_views(name: str) -> list[str]:
        """Return a node, and those that it is a view or a copy of."""
        names = [name]
        while (node := nodes.get(names[-1])) and _work(node.operator) in (Work.VIEW, Work.COPY):
            names.append(next(iter(node.inputs), ""))
        return names

    read = {}
    for name, own, gradient in zip(traced.inputs, forward.inputs, backward.outputs, strict=True):
        if "_parameters_" in name:
            read[own] = using[name]
            for maker in through_views(gradient):
                users[maker] |= using[name]
    for name, node in backward.nodes.items():
        if _work(node.operator) == Work.PRODUCT:
            users[name].update(*(read.get(through_views(each)[-1], ()) for each in node.inputs))
    return users


def _descending(candidates: list[list[int]]) -> list[list[int]]:
    """Keep the candidates that fit an order that never ascends, as the backward pass runs.

    Each list is sorted. Where a pass of the compiler has broken the order, all of them are kept.
    """
    ends, limit = [], None
    for each in candidates:
        end = (limit is not None and bisect_right(each, limit)) or len(each)
        ends.append(end)
        limit = each[end - 1] if each else limit
    kept, floor = [], 0
    for each, end in zip(reversed(candidates), reversed(ends), strict=True):
        start = bisect_left(each, floor)
        start = start if start < len(each) else 0
        kept.append(each[start:end] or each)
        floor = each[start] if each else floor
    return kept[::-1]
