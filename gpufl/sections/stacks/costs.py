"""What the work of each stack cost, and sums of that over groups of stacks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpufl.engine.profiles.merging import Profile
from gpufl.engine.profiles.totals import SiteWork
from gpufl.model.arrays import Array, group, sums
from gpufl.model.summary import Cost

# A cost is a row of four numbers, which are in this order.
LAUNCHES, GPU_NS, BACKWARD_NS, SYNCS = range(4)


def summed(groups: Array, rows: Array, count: int) -> Array:
    """Return the sum of each group's costs."""
    return np.stack([sums(groups, column, count) for column in rows.T], axis=1)


def heaviest(groups: Array, amounts: Array, count: int) -> Array:
    """Return the index of each group's largest amount, the first if they tie, or else -1."""
    order, found = np.argsort(-amounts, kind="stable")[::-1], np.full(count, -1)
    found[groups[order]] = order  # Where an index repeats, numpy keeps the last value.
    return found


class Charge(NamedTuple):
    """The cost of a group of stacks."""

    frame: int  # The innermost frame of the stack with the most time.
    cost: Cost
    name: int  # The index in WorkNames of what took the most time, or -1 if nothing ran.
    idle_ns: int
    idle_cause: int  # The Cause of most of the idle time, or -1.

    @property
    def is_only_idle(self) -> bool:
        return self.name < 0 and not self.cost["syncs"]


class Costs:
    """A profile's costs by frame. The first `kernels` codes of WorkNames are those of kernels."""

    def __init__(self, profile: Profile, kernels: int, has_calls: bool) -> None:
        self.has_calls = has_calls  # Without host calls, waits and idle time were not measured.
        self.profile, self.stacks, self.kernels = profile, profile.stacks, kernels
        work = profile.work
        # As everywhere in the report, copies and fills are not counted as launches.
        launches = np.where(work.name < kernels, work.launches, 0)
        launches, gpu_ns = work._replace(launches=launches).by_frame(len(self.stacks))
        # The cost of the stack that ends in each frame.
        self.own = np.stack(
            [launches, gpu_ns, gpu_ns * (self.stacks.backward > 0), profile.syncs], 1
        )
        self.used = profile.syncs > 0  # A mask of the frames in which anything selected ends.
        self.used[work.frame] = True
        self._only_idle = np.zeros_like(self.used)
        self._only_idle[profile.idle.frame] = ~self.used[profile.idle.frame]
        self.used |= self._only_idle

    @cached_property
    def line_number(self) -> Array:
        """A number for each frame's file and line, or else function. That of frame 0 is 0."""
        stacks = self.stacks
        return group(stacks.file, stacks.line, stacks.name * (stacks.line == 0))[0]

    def as_cost(self, row: Sequence[int]) -> Cost:
        return {
            "launches": row[LAUNCHES],
            "gpu_ns": row[GPU_NS],
            "backward_ns": row[BACKWARD_NS],
            "syncs": row[SYNCS] if self.has_calls else None,
        }

    def total(self, stacks: Array) -> Cost:
        """Return the cost of the stacks that a mask marks."""
        return self.as_cost(self.own[stacks].sum(axis=0).tolist())

    def within(self, stacks: Array) -> Costs:
        """Return the costs of only the stacks that a mask marks."""
        profile = self.profile
        work, idle = profile.work.only(stacks), profile.idle.only(stacks)
        return Costs(
            Profile(self.stacks, work, profile.syncs * stacks, idle), self.kernels, self.has_calls
        )

    def charges(self, stacks: Array, *keys: Array) -> list[Charge]:
        """Group the stacks that a mask marks by keys. The groups with the most time come first."""
        frames, work = np.flatnonzero(self.used & stacks), self.profile.work
        # Where a sample happened to fall must not decide a tie between groups that have work.
        frames = frames[np.argsort(self._only_idle[frames], kind="stable")]
        groups, first = group(*(key.take(frames) for key in keys))
        costs = summed(groups, self.own[frames], len(first))
        members = frames[heaviest(groups, self.own[frames, GPU_NS], len(first))]

        group_of = np.zeros(len(self.stacks), np.int32)
        group_of[frames] = groups
        by_name, idle = (
            SiteWork.summed([each.only(stacks).moved(group_of)])
            for each in (work, self.profile.idle)
        )
        names, causes = (
            np.append(each.name, np.int64(-1))[heaviest(each.frame, each.own_ns, len(first))]
            for each in (by_name, idle)
        )
        idle_ns = sums(idle.frame, idle.own_ns, len(first))

        order = np.lexsort((-costs[:, SYNCS], -costs[:, GPU_NS]))
        rows_of = (
            members[order].tolist(),
            map(self.as_cost, costs[order].tolist()),
            *(each[order].tolist() for each in (names, idle_ns, causes)),
        )
        return list(map(Charge, *rows_of))
