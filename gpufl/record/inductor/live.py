"""Finds the graphs that this process has compiled, and stores their origins in a capture.

PyTorch keeps both Dynamo's graph and Inductor's texts for as long as a compiled function lives,
also after a hit in its caches. So nothing has to be hooked, or be in place while it compiles.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType

from ...format.writing.origins import Origin, write_origins
from .matching import Generated, find_origins
from .traced import function_name, read_traced

# The objects of these packages wrap a compiled graph in one another, as do functions and these.
_PACKAGES = ("torch._functorch.", "torch._dynamo.backends.", "torch._inductor.output_code")
_HOLDERS = {"cell", "partial", "method", "tuple"}


class OriginKeeper:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._kept: set[tuple[str, int]] = set()  # A compiled function's name, and a graph's id.
        self._finished: set[str] = set()  # These functions have no backward graph still to come.

    def keep_new(self) -> None:
        """Store the origins of the graphs that have been compiled since the last call."""
        if "torch._inductor.output_code" not in sys.modules:
            return
        from torch._dynamo.utils import CleanupManager

        # For each function that it has rewritten, Dynamo lists the globals that it added.
        rewritten = CleanupManager.instance
        for key, reference in list(rewritten.refs.items()):
            if code := reference():
                for each in rewritten.values.get(key, ()):
                    name = getattr(each, "name", "")
                    if name.startswith("__compiled_fn") and name not in self._finished:
                        origins = self._new_origins(name, each.scope.get(name), code)
                        write_origins(self._directory, origins)

    def _new_origins(self, name: str, function: object, code: CodeType) -> Iterator[Origin]:
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.output_code import CompiledFxGraph

        caller, is_finished = (code.co_filename, function_name(code)), True
        for entry, traced in _entries(function):
            held = list(_held(entry))
            graphs = [each for each in held if isinstance(each, CompiledFxGraph)]
            graphs.sort(key=lambda each: bool(each.fx_kwargs.get("is_backward")))
            # The backward graph is compiled when it first runs.
            is_finished &= len(graphs) > 1 or not any(map(_is_autograd_function, held))
            if new := [each for each in graphs if (name, id(each)) not in self._kept]:
                self._kept.update((name, id(each)) for each in new)
                paths = {each.key: each.__file__ for each in PyCodeCache.modules}
                texts = [
                    Generated(
                        paths.get(each.cache_key, ""),
                        each.source_code,
                        each.inductor_post_grad_graph_str,
                    )
                    for each in graphs
                ]
                operations = read_traced(traced, code)
                for graph, own in zip(graphs, texts, strict=True):
                    if own.path and any(graph is each for each in new):
                        backward = own if graph.fx_kwargs.get("is_backward") else None
                        yield from find_origins(operations, texts[0], backward, caller)
        if is_finished:
            self._finished.add(name)


def _entries(function: object) -> Iterator[tuple[object, object]]:
    """Yield each function that AOTAutograd made, with the graph that Dynamo gave it.

    There are several where DistributedDataParallel has had the graph split.
    """
    from torch.fx import GraphModule

    seen = set()
    for each in _held(function, through_modules=True):
        method = vars(each).get("zero_grad") if isinstance(each, FunctionType) else None
        graph = method.__self__ if isinstance(method, MethodType) else None
        if isinstance(graph, GraphModule) and id(graph) not in seen:
            seen.add(id(graph))
            yield each, graph


def _is_autograd_function(value: object) -> bool:
    return isinstance(value, type) and value.__name__ == "CompiledFunction"


def _held(root: object, through_modules: bool = False) -> Iterator[object]:
    """Yield what a compiled function wraps, outermost first. None of its code is run."""
    from torch.fx import GraphModule

    found, seen = [root], {id(root)}
    for each in found:
        yield each
        kind, inner = type(each), []
        if type(each) is FunctionType:
            inner = [*(each.__closure__ or ()), *vars(each).values()]
        elif kind.__name__ in _HOLDERS:
            inner = gc.get_referents(each)
        elif kind.__module__.startswith(_PACKAGES) or _is_autograd_function(each):
            inner = list(getattr(each, "__dict__", {}).values())
        elif through_modules and issubclass(kind, GraphModule):
            inner = list(vars(each)["_modules"].values())
        for one in inner:
            if id(one) not in seen:
                seen.add(id(one))
                found.append(one)
