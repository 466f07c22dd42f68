"""A tree of frames, with the line and the module that each stack's work is charged to."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np

from gpufl.engine.stacks.frames import FrameTree, Kind, read_frames
from gpufl.engine.stacks.origins import splice
from gpufl.engine.stacks.owners import frame_owners
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.model.owners import Owner
from gpufl.model.rows import Rows


@dataclass(eq=False)
class Stacks(FrameTree):
    """Each property gives, for each frame, a frame of the stack that ends in it, or 0."""

    owner: Array  # Each frame's Owner.

    @classmethod
    def of(cls, tree: FrameTree, owner: Array) -> Stacks:
        return cls(
            **{each.name: getattr(tree, each.name) for each in fields(FrameTree)}, owner=owner
        )

    @cached_property
    def user_line(self) -> Array:
        """The innermost line of the user's own code, or else the `library_line`."""
        own = self.innermost(self.owner == Owner.USER)
        return np.where(own > 0, own, self.library_line)

    @cached_property
    def library_line(self) -> Array:
        """The innermost line outside the framework, be it the user's or a library's."""
        return self.innermost(self.owner >= Owner.LIBRARY)

    @cached_property
    def module(self) -> Array:
        """The innermost module."""
        return self.innermost(self.kind == Kind.MODULE)

    @cached_property
    def backward(self) -> Array:
        """The innermost `backward` frame, which only the stacks of backward work have."""
        return self.innermost(self.kind == Kind.BACKWARD)


def read_stacks(whole: StoredCapture, index: int, rows: Rows) -> Stacks:
    """Return the stacks in one process's `frames`. If it recorded none, there is only frame 0."""
    tree = read_frames(rows, partial(whole.texts.codes, index), whole.texts)
    if origins := whole.origins.get(whole.files[index].directory):
        tree = splice(tree, origins)
    return Stacks.of(tree, frame_owners(tree))
