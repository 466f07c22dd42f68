"""Finds the graphs that this process has compiled, and stores their origins in a capture.

PyTorch keeps both Dynamo's graph and Inductor's texts for as long as a compiled function lives,
also after a hit in its caches. So nothing has to be hooked, or be in place while it compiles.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING

from ...format.writing.origins import Caller, Origin, write_origins
from .matching import Generated, find_origins, fits, under_names_of
from .traced import Traced, function_name, read_traced

if TYPE_CHECKING:
    from torch.fx import GraphModule

# The objects of these packages wrap a compiled graph in one another, as do functions and these.
_PACKAGES = ("torch._functorch.", "torch._dynamo.backends.", "torch._inductor.output_code")
_HOLDERS = {"cell", "partial", "method", "tuple"}

# The origins of each compiled function that lives, by its name and then by part and graph.
_found: dict[str, dict[tuple[str, str], list[Origin]]] = {}
# Equal graphs, such as those of two layers, share a wrapper. It has the names of just one of them.
_named_by: dict[str, Traced] = {}
_finished: set[str] = set()  # These functions have no backward graph still to come.


def keep_origins(directory: Path, again: bool = False) -> str:
    """Store the origins of new graphs, or with `again` those of all. Return what went wrong."""
    # If the program were still importing Inductor, the imports below would have to wait for it.
    if not hasattr(sys.modules.get("torch._inductor.output_code"), "CompiledFxGraph"):
        return ""
    problem = ""
    origins: list[Origin] = []
    try:
        functions = _compiled_functions()
        for name in _found.keys() - functions.keys():
            del _found[name]
            _finished.discard(name)
        if again:
            origins.extend(chain.from_iterable(chain(*each.values()) for each in _found.values()))
        for name in [each for each in functions if each not in _finished]:
            try:
                origins += _new_origins(name, *functions[name])
            except Exception as error:  # One odd graph must not cost the others their lines.
                _finished.add(name)
                problem = _unreadable(error)
        write_origins(directory, origins)
    except OSError as error:
        return f"Some compiled code has no lines, since they could not be stored: {error}."
    except Exception as error:
        return _unreadable(error)
    return problem


def _unreadable(error: Exception) -> str:
    return (
        "Some compiled code is charged to the function that was compiled, since this PyTorch keeps "
        f"its graphs in an unknown way ({type(error).__name__}). Please report this."
    )


def _compiled_functions() -> dict[str, tuple[object, CodeType]]:
    """Return, by name, each compiled function and the code that Dynamo rewrote to call it."""
    from torch._dynamo.utils import CleanupManager

    rewritten = CleanupManager.instance  # For each such code, it lists the globals that it needs.
    return {
        each.name: (each.scope.get(each.name), code)
        for key, reference in list(rewritten.refs.items())
        if (code := reference())
        for each in rewritten.values.get(key, ())
        if getattr(each, "name", "").startswith("__compiled_fn")
    }


def _new_origins(name: str, function: object, code: CodeType) -> Iterator[Origin]:
    from torch._inductor.output_code import CompiledFxGraph

    found, is_finished, new = _found.setdefault(name, {}), True, []
    for through, part in _parts(function):
        held = list(_held(part))
        graphs = [vars(each) for each in held if issubclass(type(each), CompiledFxGraph)]
        graphs.sort(key=lambda each: bool(each["fx_kwargs"].get("is_backward")))
        # The backward graph is compiled when it first runs.
        is_finished &= len(graphs) > 1 or not any(map(_is_autograd_function, held))
        module = next(filter(None, map(_traced_module, held)), None)
        if module and any((through, each["cache_key"]) not in found for each in graphs):
            traced, forward = read_traced(module, code), _texts(graphs[0])
            if has_names := fits(traced, forward):
                _named_by[forward.path] = traced
            new.append((through, graphs, traced, has_names))

    for through, graphs, traced, has_names in new:
        forward, *backward = map(_texts, graphs)
        if not has_names and forward.path in _named_by:
            traced = under_names_of(traced, _named_by[forward.path])
        caller = Caller(code.co_filename, function_name(code), through)
        for graph, texts in zip(graphs, (None, *backward), strict=True):
            if (key := (through, graph["cache_key"])) not in found:
                found[key] = list(find_origins(traced, forward, texts, caller))
                yield from found[key]
    if is_finished:
        _finished.add(name)


def _texts(graph: dict[str, str]) -> Generated:
    path = str(sys.modules[f"torch._inductor.runtime.compile_tasks.{graph['cache_key']}"].__file__)
    return Generated(path, graph["source_code"], graph["inductor_post_grad_graph_str"])


def _parts(function: object) -> Iterator[tuple[str, object]]:
    """Yield each part of a compiled function, with the FILE:LINE that calls it if it was split.

    DistributedDataParallel has a graph split, so that its gradients can be sent as they are made.
    """
    split = getattr(function, "_orig_mod", None)
    if split is None or not hasattr(split, "graph"):
        yield "", function
        return
    file = split.forward.__code__.co_filename
    for number, line in enumerate(split.code.split("\n"), 1):
        if call := re.search(r"self\.(compiled_\w+)\(", line):
            yield f"{file}:{number}", getattr(split, call[1])


def _traced_module(value: object) -> GraphModule | None:
    """Return Dynamo's graph, if this is the function that AOTAutograd made of it."""
    method = vars(value).get("zero_grad") if type(value) is FunctionType else None
    return method.__self__ if type(method) is MethodType else None


def _is_autograd_function(value: object) -> bool:
    return issubclass(type(value), type) and getattr(value, "__name__", "") == "CompiledFunction"


def _held(root: object) -> Iterator[object]:
    """Yield what a compiled function wraps, outermost first. None of the program's code is run."""
    found, seen = [root], {id(root)}
    for each in found:
        yield each
        kind, inner = type(each), []
        if type(each) is FunctionType:
            inner = [*(each.__closure__ or ()), *vars(each).values()]
        elif kind.__name__ in _HOLDERS:
            inner = gc.get_referents(each)
        elif str(kind.__module__).startswith(_PACKAGES) or _is_autograd_function(each):
            inner = list(getattr(each, "__dict__", {}).values())
        for one in inner:
            if id(one) not in seen:
                seen.add(id(one))
                found.append(one)
