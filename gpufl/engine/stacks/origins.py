"""Splices into a tree the source that its generated lines and return addresses stand for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from gpufl.engine.stacks.frames import COLUMNS, KINDS, Frame, FrameTree, Kind
from gpufl.format.origins import ByCaller, OriginFrame, Origins
from gpufl.model.arrays import Array

# No real program comes near this. It keeps a damaged capture from filling the memory.
_MOST_ADDED = 2_000_000
_RESUMED = "torch_dynamo_resume_in_"

_Homes = dict[tuple[str, str], set[Frame]]  # The key is a function's file and name.

# The ranks of a job mostly have the same tree, so the last result is kept.
_last: WeakKeyDictionary[Origins, tuple[list[object], FrameTree]] = WeakKeyDictionary()


def splice(tree: FrameTree, origins: Origins) -> FrameTree:
    """Return the tree with its origins. The frames that they replace stay, but have no work."""
    if not origins.files:
        return tree
    arrays = ("parent", "site_ids", "site_frames", *COLUMNS)
    key = [tree.texts, *(getattr(tree, name).tobytes() for name in arrays)]
    if (last := _last.get(origins)) is None or last[0] != key:
        last = _last[origins] = key, _splice(tree, origins)
    return last[1]


def _splice(tree: FrameTree, origins: Origins) -> FrameTree:
    matches = list(_matches(tree, origins))
    if not matches:
        return tree
    callers = {caller for _, by_caller in matches for caller in by_caller if caller}
    functions, lines = {caller[:2] for caller in callers}, {caller[2] for caller in callers}
    files = {file for file, _ in functions} | {line.rpartition(":")[0] for line in lines if line}
    caller_of = _innermost(tree, files, lambda frame: (frame.file, frame.name) in functions)
    through_of = _innermost(tree, files, lambda frame: f"{frame.file}:{frame.line}" in lines)
    module_of = tree.innermost(tree.kind == Kind.MODULE)
    homes = _modules_around(tree, np.unique(caller_of), module_of)

    added: dict[tuple[int, Frame], int] = {}
    end = np.arange(len(tree), dtype=np.int32)  # This takes over each frame's children and work.
    for at, by_caller in matches:
        caller, through = tree[caller_of[at]], tree[through_of[at]]
        line = f"{through.file}:{through.line}" if through_of[at] > caller_of[at] else ""
        if (source := by_caller.get((caller.file, caller.name, line))) is not None:
            above = int(end[_called_from(tree, caller_of[at])])
            frames = _placed(source, tree[module_of[caller_of[at]]].name)
        else:
            above, frames = at, _without_caller(by_caller, homes)
            if frames and tree.kind[at] == Kind.NATIVE:  # An address adds nothing to its source.
                above = int(end[tree.parent[at]])
        if len(added) < _MOST_ADDED:
            for frame in frames:
                above = added.setdefault((above, frame), len(tree) + len(added))
        end[at] = above

    parent = end.take(tree.parent)
    return _extended(replace(tree, parent=parent, site_frames=end.take(tree.site_frames)), added)


def _matches(tree: FrameTree, origins: Origins) -> Iterator[tuple[int, ByCaller]]:
    in_files = tree.where_text(tree.file, origins.files.__contains__)
    for at in np.flatnonzero(in_files[1:]).tolist():
        _, _, file, line, detail = tree[at + 1]
        own, others = (origins.frames.get((file, each, detail)) for each in (line, 0))
        if by_caller := own or others:
            yield at + 1, by_caller


def _innermost(tree: FrameTree, files: set[str], test: Callable[[Frame], bool]) -> Array:
    """Return, for each frame, the innermost one in these files that passes the test, or 0."""
    marked = tree.where_text(tree.file, files.__contains__)
    marked[marked] = [test(tree[at]) for at in np.flatnonzero(marked).tolist()]
    return tree.innermost(marked)


def _modules_around(tree: FrameTree, callers: Array, module_of: Array) -> _Homes:
    """Return the modules inside which each compiled function is called. Frame 0 stands for none."""
    homes: _Homes = defaultdict(set)
    for at in callers.tolist():
        # The host's samples have no modules, so a method `forward` without one is passed over.
        if module_of[at] or not tree[at].name.endswith(".forward"):
            homes[tree[at].file, tree[at].name].add(tree[module_of[at]])
    return homes


def _called_from(tree: FrameTree, at: int) -> int:
    """Return the frame that called a compiled function.

    After a graph break the function goes on in a copy of itself, which it calls.
    """
    while _RESUMED in tree[at].name and tree.file[tree.parent[at]] == tree.file[at]:
        at = tree.parent[at]
    return int(tree.parent[at])


def _without_caller(by_caller: ByCaller, homes: _Homes) -> list[Frame]:
    """Return the frames to follow one whose stack has none of the callers that were named."""
    if None in by_caller:
        return _placed(by_caller[None], "")
    # Backward work has such a stack if its forward one is unknown, as in a graph that was captured
    # before a window opened. Its lines may still be certain, and so may its modules.
    found = {home for caller in by_caller if caller for home in homes.get(caller[:2], ())}
    if len(by_caller) == 1 and len(found) == 1:
        (source,), (home,) = by_caller.values(), found
        inner = _placed([each for each in source if each.kind != "backward"], home.name)
        return [home, *inner] if inner and home.name else inner
    lines = {tuple(each for each in one if each.kind == "python") for one in by_caller.values()}
    return _placed(lines.pop(), "") if len(lines) == 1 else []


def _placed(source: Sequence[OriginFrame], module: str) -> list[Frame]:
    """Return the frames, with each module whose name starts with a dot placed under `module`."""
    frames, root = [], ""
    for each in source:
        kind, name = KINDS.get(each.kind, Kind.UNKNOWN), each.name
        if kind == Kind.MODULE and name.startswith("."):
            if not module:  # As in any stack, the outermost module is then the root.
                module, root = each.detail, name
            name = module + name.removeprefix(root)
        frames.append(Frame(kind, name, each.file, each.line, each.detail))
    return frames


def _extended(tree: FrameTree, added: dict[tuple[int, Frame], int]) -> FrameTree:
    """Return the tree with more frames, in an order that puts parents first again."""
    texts = {text: code for code, text in enumerate(tree.texts)}

    def code(text: str) -> int:
        return texts.setdefault(text, len(texts))

    rows = [
        (above, each.kind, code(each.name), code(each.file), code(each.detail), each.line, 0)
        for above, each in added
    ]
    names = ("parent", *COLUMNS)
    columns: dict[str, Array] = {
        name: np.append(old := getattr(tree, name), values.astype(old.dtype))
        for name, values in zip(names, np.array(rows).reshape(-1, len(names)).T, strict=True)
    }
    unordered = FrameTree(
        tree.texts, site_ids=tree.site_ids, site_frames=tree.site_frames, **columns
    )
    order = np.argsort(unordered.depth, kind="stable")
    place = np.argsort(order).astype(np.int32)
    columns = {name: values.take(order) for name, values in columns.items()}
    columns["parent"] = place.take(columns["parent"])
    sites = place.take(tree.site_frames)
    return FrameTree(list(texts), site_ids=tree.site_ids, site_frames=sites, **columns)
