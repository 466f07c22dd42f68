"""When a device was idle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.work import DeviceWork, Work
from gpufl.format.capture_file import CaptureFile
from gpufl.model.arrays import Array

_ZONE = 64


@dataclass
class Gaps:
    """Disjoint, and in order."""

    start: Array
    end: Array
    before: Array  # these two index some work
    after: Array

    def __len__(self) -> int:
        return len(self.start)

    def only(self, chosen: Array) -> Gaps:
        """By marks or by numbers."""
        if chosen.dtype == np.bool_ and len(chosen := np.flatnonzero(chosen)) == len(self):
            return self
        return Gaps(*(each.take(chosen) for each in vars(self).values()))

    def without(self, start: Array | int, end: Array | int) -> Gaps:
        """Takes a period out: one for all gaps, or one for each. A gap around it becomes two."""
        start, end = np.maximum(self.start, start), np.minimum(self.end, end)
        hit = start < end
        if not hit.any():
            return self
        pieces = self.only(np.repeat(np.arange(len(hit)), 1 + hit))
        heads = np.flatnonzero(hit) + np.arange(np.count_nonzero(hit))
        pieces.end[heads], pieces.start[heads + 1] = start[hit], end[hit]
        return pieces.only(pieces.start < pieces.end)

    @property
    def lengths(self) -> Array:
        lengths: Array = self.end - self.start
        return lengths

    def longest(self, count: int) -> Array:
        """Their numbers. Of equal ones, the earlier comes first."""
        lengths = self.lengths
        # So many zones have a gap of this length, so no shorter one is needed.
        tops = np.sort(np.maximum.reduceat(lengths, np.arange(0, len(self), _ZONE)))[-count:]
        near = np.flatnonzero(lengths >= (tops[0] if len(tops) == count else 0))
        return near[np.argsort(-lengths[near], kind="stable")[:count]]

    def with_positions(self, work: Work) -> Gaps:
        """With places in the device's order, so that `work` need not be kept."""
        return Gaps(self.start, self.end, work.position[self.before], work.position[self.after])


def join_gaps(device: DeviceWork, placed: Sequence[Gaps]) -> tuple[Work, Gaps]:
    """Joins the placed gaps of several stretches, and fetches the work on both sides of each."""
    gaps = Gaps(*map(np.concatenate, zip(*(vars(each).values() for each in placed), strict=True)))
    gaps, at = gaps.only(np.argsort(gaps.start, kind="stable")), np.arange(len(gaps))
    work = device.take(np.concatenate([gaps.before, gaps.after]))
    return work, Gaps(gaps.start, gaps.end, at, at + len(gaps))


def between_windows(file: CaptureFile) -> tuple[Array, Array]:
    """The periods between recording windows, disjoint and in order."""
    found = [
        sorted([closing.realtime_ns, opening.realtime_ns])
        for closing, opening in pairwise(file.metadata.windows)
        if opening.open and not closing.open
    ]
    return intervals.union(*np.array(found, np.int64).reshape(-1, 2).T)
