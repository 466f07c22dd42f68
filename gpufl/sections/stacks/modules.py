"""The costs of each `nn.Module`, and the same with repeated layers folded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gpufl.engine.stacks.frames import Kind
from gpufl.engine.stacks.tree import Stacks
from gpufl.model.arrays import Array
from gpufl.sections.stacks.costs import GPU_NS, Costs, summed
from gpufl.sections.stacks.types import Module

_DEEPEST = 64  # The rest of a longer path is one step.

_Path = tuple[str, ...]  # The root's class, and then the steps of the path.


def modules(costs: Costs) -> list[Module]:
    """Return the tree of modules, depth first and the most time first.

    Work belongs to the innermost module of its stack, and to those that this one's path leads
    through. If a module calls one that is not among its root's, the work counts under both roots.
    """
    stacks = costs.stacks
    frames = np.flatnonzero(stacks.kind == Kind.MODULE)
    columns = (*costs.own.T, costs.used)
    beneath = np.stack([stacks.inclusive(column)[frames] for column in columns], axis=1)
    codes, first = np.unique(stacks.name[frames], return_index=True)
    paths = [tuple(stacks.texts[code].split(".", _DEEPEST)) for code in codes.tolist()]
    path_of = np.full(len(stacks), len(codes))
    path_of[frames] = np.searchsorted(codes, stacks.name[frames])
    outer = _outer_of_same_root(stacks, frames, path_of, paths)
    own = summed(path_of[frames], beneath, len(codes) + 1)
    own -= summed(path_of[outer], beneath, len(codes) + 1)

    totals: dict[_Path, Array] = {}
    for at in np.flatnonzero(own[:-1, -1]).tolist():
        for steps in range(1, len(paths[at]) + 1):
            totals[paths[at][:steps]] = own[at] + totals.get(paths[at][:steps], 0)
    details = stacks.detail[frames[first]].tolist()
    types = {path: stacks.texts[code] for path, code in zip(paths, details, strict=True)}
    return [
        {
            "root": path[0],
            "path": ".".join(path[1:]),
            "type": types.get(path) or (None if path[1:] else path[0]),
            **costs.as_cost(totals[path][:-1].tolist()),
        }
        for path in _depth_first({path: row[GPU_NS] for path, row in totals.items()})
    ]


def _outer_of_same_root(
    stacks: Stacks, frames: Array, path_of: Array, paths: Sequence[_Path]
) -> Array:
    """Return, for each of these modules, the nearest one outside it that has its root, or 0."""
    roots: dict[str, int] = {}
    root = np.array([*(roots.setdefault(path[0], len(roots)) for path in paths), -1]).take(path_of)
    above: Array = stacks.module.take(stacks.parent)
    # This leaps over a whole run of modules with one root.
    past_run = above.take(stacks.innermost((root >= 0) & (root != root.take(above))))
    outer: Array = above.take(frames)
    pending = np.arange(len(frames))
    for _ in range(_DEEPEST):
        pending = pending[(outer[pending] > 0) & (root[outer[pending]] != root[frames[pending]])]
        outer[pending] = past_run[outer[pending]]
    outer[pending] = 0
    return outer


def _depth_first(times: Mapping[_Path, int]) -> Iterator[_Path]:
    children: dict[_Path, list[_Path]] = defaultdict(list)
    for path in sorted(times, key=lambda path: (-times[path], path)):
        children[path[:-1]].append(path)

    def beneath(parent: _Path) -> Iterator[_Path]:
        for path in children[parent]:
            yield path
            yield from beneath(path)

    return beneath(())


@dataclass
class Layers:
    """The modules of one type whose paths differ only in their numbers."""

    depth: int  # A root has 1. Containers that are never called add nothing.
    steps: list[str]  # A step in which they differ is *.
    members: list[Module] = field(default_factory=list)
    cost: Counter[str] = field(default_factory=Counter)

    @property
    def label(self) -> str:
        return ".".join(self.steps) or self.members[0]["root"]


def folded(entries: Sequence[Module]) -> list[Layers]:
    """Fold the repeated layers of what modules() gave, and keep its kind of order."""
    groups: dict[_Path, Layers] = {}
    keys: dict[_Path, _Path] = {}  # For each path, the key of the nearest group on it.
    for each in entries:
        steps = each["path"].split(".", _DEEPEST - 1) if each["path"] else []
        path = (each["root"], *steps)
        keys[path] = parent = keys.get(path[:-1], ())
        if each["type"] is not None:
            pattern = ".".join("*" if step.isdecimal() else step for step in path)
            keys[path] = key = (*parent, f"{pattern} {each['type']}")
            same = groups.setdefault(key, Layers(len(key), steps))
            same.steps = [a if a == b else "*" for a, b in zip(same.steps, steps, strict=False)]
            same.members.append(each)
            same.cost.update({name: each[name] for name in ("launches", "gpu_ns", "backward_ns")})
    return [groups[key] for key in _depth_first({k: g.cost["gpu_ns"] for k, g in groups.items()})]
