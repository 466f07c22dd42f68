"""The stacks of all selected processes as one tree, in which any row's own stack can be found."""

from __future__ import annotations

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.merging import Profile, merge_trees
from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.workers import in_processes

_FEW_FRAMES = 100_000


def row_frames(process: ProcessView, table: str, rows: Array | slice = slice(None)) -> Array:
    """Return each of these rows' innermost frame, or 0. A launch call has the stack of its work."""
    if len(process.stacks) == 1 or table == "ranges":
        return long_zeros(len(process.rows[table]), np.int32)[rows]
    if table != "host_calls":
        return process.frames_of(table, rows)
    frames = long_zeros(len(process.calls), np.int32)
    for name in WORK_TABLES:
        for block in blocks(len(process.rows[name])):
            has_call = (call := process.call_of[name][block]) >= 0
            frames[call[has_call]] = process.frames_of(name, block)[has_call]
    for block in blocks(len(frames)):
        if len(own := np.flatnonzero(found := process.frames_of(table, block))):
            frames[own + block.start] = found[own]
    return frames[rows]


class JobStacks:
    """The sum of the processes' profiles, and where each one's frames are in it."""

    def __init__(self, view: SelectedCapture) -> None:
        """At least one process must be selected."""
        self._starts = np.zeros(len(view.processes), np.int64)
        self._merged: list[Profile] = []  # The sum so far, once there is one.
        self._waiting: list[Profile] = []
        self._places: list[Array] = []
        start = size = 0
        indices = np.flatnonzero(view.processes).tolist()
        profiles = in_processes(
            lambda at: Profile.of(view.process(at)), indices, view.whole.workers
        )
        for index, profile in zip(indices, profiles, strict=True):
            if self._waiting and (same := self._waiting[-1].plus_same_tree(profile)):
                self._waiting[-1] = same
            else:
                # Each merge goes over the sum so far, so it waits for as many new frames.
                waiting = sum(len(each.stacks) for each in self._waiting)
                if waiting > sum(len(each.stacks) for each in self._merged) + _FEW_FRAMES:
                    self._merge()
                self._waiting.append(profile)
                start, size = start + size, len(profile.stacks)
            self._starts[index] = start
        self._merge()
        self.profile, self._place = self._merged[0], np.concatenate(self._places)

    def _merge(self) -> None:
        """The frames of the sum come first and are distinct, so they keep their places."""
        profiles = [*self._merged, *self._waiting]
        stacks, places = merge_trees([each.stacks for each in profiles])
        self._places += [each.copy() for each in places[len(self._merged) :]]
        self._merged, self._waiting = [Profile.placed(profiles, stacks, places)], []

    def frames(self, process: Array, frame: Array) -> Array:
        """Return where frames of those processes' own trees are in this one."""
        found: Array = self._place.take(self._starts.take(process) + frame)
        return found
