"""The gaps in which a device was idle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.work import DeviceWork, Work
from gpufl.format.capture_file import CaptureFile
from gpufl.model.arrays import Array

_ZONE_GAPS = 64


@dataclass
class Gaps:
    """Idle periods, which are disjoint and in order."""

    start: Array
    end: Array
    # The work on either side, as indices into a Work or, after with_positions(), into the device.
    before: Array
    after: Array

    def __len__(self) -> int:
        return len(self.start)

    def only(self, chosen: Array) -> Gaps:
        """Return the gaps that a mask or an array of indices chooses."""
        if chosen.dtype == np.bool_ and len(chosen := np.flatnonzero(chosen)) == len(self):
            return self
        return Gaps(*(each.take(chosen) for each in vars(self).values()))

    def without(self, start: Array | int, end: Array | int) -> Gaps:
        """Cut one period out of all gaps, or one out of each. A gap around it becomes two."""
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
        """Return the indices of the longest gaps. Of equal ones, the earlier comes first."""
        lengths = self.lengths
        # Sorting all gaps is slow. If `count` zones of neighbouring gaps each have one of some
        # length, no shorter gap can be among the longest.
        tops = np.sort(np.maximum.reduceat(lengths, np.arange(0, len(self), _ZONE_GAPS)))[-count:]
        near = np.flatnonzero(lengths >= (tops[0] if len(tops) == count else 0))
        return near[np.argsort(-lengths[near], kind="stable")[:count]]

    def with_positions(self, work: Work) -> Gaps:
        """Return the gaps with their work's positions on the device, so `work` can be freed."""
        return Gaps(self.start, self.end, work.position[self.before], work.position[self.after])


def join_gaps(device: DeviceWork, parts: Sequence[Gaps]) -> tuple[Work, Gaps]:
    """Join the results of with_positions() in order of time, and fetch the work around each gap."""
    gaps = Gaps(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))
    gaps, at = gaps.only(np.argsort(gaps.start, kind="stable")), np.arange(len(gaps))
    work = device.take(np.concatenate([gaps.before, gaps.after]))
    return work, Gaps(gaps.start, gaps.end, at, at + len(gaps))


def between_windows(file: CaptureFile) -> tuple[Array, Array]:
    """Return the starts and ends of the periods between recording windows, in order."""
    found = [
        sorted([closing.realtime_ns, opening.realtime_ns])
        for closing, opening in pairwise(file.metadata.windows)
        if opening.open and not closing.open
    ]
    return intervals.union(*np.array(found, np.int64).reshape(-1, 2).T)
