"""The stacks of all selected processes as one tree, in which any row's own stack can be found."""

from __future__ import annotations

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.merging import Profile, merge_trees
from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import Array


def row_frames(process: ProcessView, table: str) -> Array:
    """Return each row's innermost frame, or 0. A launch call has the stack of its work."""
    if len(process.stacks) == 1 or table == "ranges":
        return np.zeros(len(process.rows[table]), np.int32)
    own = process.frames_of(table)
    if table != "host_calls":
        return own
    of_work = np.zeros(len(own) + 1, np.int32)  # The last entry is for work that has no call.
    for name in WORK_TABLES:
        of_work[process.call_of[name]] = process.frames_of(name)
    return np.where(own > 0, own, of_work[:-1])


class JobStacks:
    """The sum of the processes' profiles, and where each one's frames are in it."""

    def __init__(self, view: SelectedCapture) -> None:
        """At least one process must be selected."""
        profiles, start = [], 0
        self._starts = np.zeros(len(view.processes), np.int64)
        for process in view.each_process():
            self._starts[process.index] = start
            profiles.append(Profile.of(process))
            start += len(process.stacks)
        stacks, places = merge_trees([each.stacks for each in profiles])
        self._place = np.concatenate(places)
        self.profile = Profile.placed(profiles, stacks, places)

    def frames(self, process: Array, frame: Array) -> Array:
        """Return where frames of those processes' own trees are in this one."""
        found: Array = self._place.take(self._starts.take(process) + frame)
        return found
