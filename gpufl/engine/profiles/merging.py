"""Joins the stacks of several processes into one tree, for the views that go from the top down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.totals import SiteWork, site_syncs, site_work
from gpufl.engine.stacks.frames import COLUMNS, TEXT_COLUMNS
from gpufl.engine.stacks.tree import Stacks
from gpufl.model.arrays import Array, group, sums

_NO_SITES = np.zeros(1, np.int32)


def merge_trees(trees: Sequence[Stacks]) -> tuple[Stacks, list[Array]]:
    """Return one tree with each distinct stack of these, and where each tree's frames are in it.

    It has no call sites of its own, so `frames_at` is of no use on it.
    """
    texts = {"": 0}
    parts: dict[str, list[Array]] = {name: [] for name in (*COLUMNS, "owner", "parent")}
    starts = np.cumsum([0, *map(len, trees)]).tolist()
    for tree, start in zip(trees, starts, strict=False):
        codes = np.array([texts.setdefault(text, len(texts)) for text in tree.texts], np.int32)
        for name in (*COLUMNS, "owner"):
            values = getattr(tree, name)
            parts[name].append(codes.take(values) if name in TEXT_COLUMNS else values)
        parts["parent"].append(np.where(tree.parent > 0, tree.parent + start, 0))
    columns = {name: np.concatenate(each) for name, each in parts.items()}
    joined = Stacks(list(texts), site_ids=_NO_SITES, site_frames=_NO_SITES, **columns)

    is_frame = np.ones(len(joined), np.bool_)
    is_frame[starts[:-1]] = False
    # Frames have the same number if their stacks end in the same 1, 2, 4... frames.
    same, first = group(is_frame, *(columns[name] for name in COLUMNS))
    for above in joined.jumps():
        same, first = group(same, same.take(above))
    kept = {name: values.take(first) for name, values in columns.items()}
    kept["parent"] = same.take(kept["parent"])
    merged = Stacks(joined.texts, site_ids=_NO_SITES, site_frames=_NO_SITES, **kept)
    return merged, np.split(same, starts[1:-1])


def only_frames(stacks: Stacks, kept: Array) -> tuple[Stacks, Array]:
    """Return the tree of the frames that a mask keeps, and where each old frame's work goes in it.

    The children and the work of a frame that is left out pass to its nearest caller that is kept.
    Stacks that this makes equal stay apart until merge_trees() joins them.
    """
    kept = kept | (np.arange(len(stacks)) == 0)
    place: Array = (np.cumsum(kept, dtype=np.int32) - 1).take(stacks.innermost(kept))
    columns = {name: getattr(stacks, name)[kept] for name in (*COLUMNS, "owner")}
    parent, sites = place.take(stacks.parent[kept]), place.take(stacks.site_frames)
    return replace(stacks, parent=parent, site_frames=sites, **columns), place


@dataclass
class Profile:
    """Stacks, with the work that they launched and the synchronizations that they made."""

    stacks: Stacks
    work: SiteWork
    syncs: Array  # An entry for each frame.
    # The idle time that is charged to each stack. Its `name` is a Cause, and it has no launches.
    idle: SiteWork = field(default_factory=lambda: SiteWork.summed([]))

    @classmethod
    def of(cls, process: ProcessView) -> Profile:
        """Return the profile of a process's selected rows."""
        return cls(process.stacks, site_work(process), site_syncs(process))

    @classmethod
    def merged(cls, profiles: Sequence[Profile]) -> Profile:
        return cls.placed(profiles, *merge_trees([each.stacks for each in profiles]))

    @classmethod
    def placed(cls, profiles: Sequence[Profile], stacks: Stacks, places: list[Array]) -> Profile:
        """Return the sum of the profiles, given what merge_trees() made of their stacks."""
        pairs = list(zip(profiles, places, strict=True))
        work = SiteWork.summed([each.work.moved(place) for each, place in pairs])
        idle = SiteWork.summed([each.idle.moved(place) for each, place in pairs])
        syncs = np.concatenate([each.syncs for each in profiles])
        return cls(stacks, work, sums(np.concatenate(places), syncs, len(stacks)), idle)

    def plus_same_tree(self, other: Profile) -> Profile | None:
        """Return the sum if both have the very same tree, as the ranks of a job often do."""
        if not are_equal(self.stacks, other.stacks):
            return None
        work, idle = (
            SiteWork.summed([self.work, other.work]),
            SiteWork.summed([self.idle, other.idle]),
        )
        return Profile(self.stacks, work, self.syncs + other.syncs, idle)


def are_equal(one: Stacks, other: Stacks) -> bool:
    columns = ((getattr(one, name), getattr(other, name)) for name in ("parent", *COLUMNS))
    return one.texts == other.texts and all(np.array_equal(*pair) for pair in columns)


class ProfileSum:
    """Adds up the profiles of any number of processes, in time that grows only with their sizes."""

    def __init__(self) -> None:
        self._parts: list[Profile] = []

    def add(self, profile: Profile) -> None:
        if self._parts and (same := self._parts[-1].plus_same_tree(profile)):
            self._parts[-1] = same
            return
        self._parts.append(profile)
        # Each merge goes over the sum so far, so it waits for several times as many new frames.
        sizes = [len(each.stacks) + len(each.work.frame) for each in self._parts]
        if sum(sizes) > 4 * sizes[0]:
            self._parts = [Profile.merged(self._parts)]

    def merge(self, later: ProfileSum) -> None:
        for profile in later._parts:
            self.add(profile)

    def total(self) -> Profile | None:
        """Return the sum, or None if nothing was added."""
        if len(self._parts) > 1:
            self._parts = [Profile.merged(self._parts)]
        return self._parts[0] if self._parts else None
