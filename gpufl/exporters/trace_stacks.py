"""The stacks of a trace's slices, and the arguments that sum each one up."""

from __future__ import annotations

import numpy as np

from gpufl.engine.operators.charges import charges_of
from gpufl.engine.profiles.job import JobStacks
from gpufl.engine.selection import SelectedCapture
from gpufl.exporters.frame_labels import module_path
from gpufl.model.arrays import Array


class TraceStacks:
    """Many slices share a stack, so a format encodes each of `frames` once, and then copies it."""

    def __init__(self, view: SelectedCapture, process: Array, frame: Array) -> None:
        """Take each slice's process, and its frame in that process's tree."""
        job = JobStacks(view)
        self.tree, of_slices = job.profile.stacks, job.frames(process, frame)
        is_used = np.bincount(of_slices, minlength=1) > 0
        is_used[0] = True
        # These are the innermost frames of the distinct stacks. The first stands for no stack.
        self.frames: list[int] = np.flatnonzero(is_used).tolist()
        self.index: Array = (np.cumsum(is_used, dtype=np.int32) - 1).take(of_slices)  # by slice
        self._operator = charges_of(self.tree).charged

    def arguments(self, at: int) -> dict[str, str]:
        """Return what the report charges the work of a stack to."""
        tree = self.tree
        line, backward = tree[tree.user_line[at]], tree.backward[at]
        module = tree[tree.module[at]].name
        found = {
            "line": f"{line.file}:{line.line}" if line.line else line.name,
            "module": module_path(module) or module,
            "backward": (tree[backward].name or "no node") if backward else "",
            "operator": tree[self._operator[at]].name,
        }
        return {key: text for key, text in found.items() if text}
