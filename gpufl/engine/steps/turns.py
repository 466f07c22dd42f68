"""Cuts a whole run into the turns of a loop that was found in a stretch of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpufl.engine.sorting import in_order
from gpufl.engine.steps.launches import Launches, LaunchReader, Likeness
from gpufl.engine.steps.loops import Loop
from gpufl.engine.steps.types import launch_order
from gpufl.model.arrays import Array
from gpufl.model.blocks import GrowingColumns, blocks, end_to_end, filled

_EDGE_TURNS = 4096  # Stray anchors are looked for among this many at each end.


@dataclass
class MainLoop:
    """A loop within some launches, whose `tokens` go by `likeness`."""

    reader: LaunchReader
    launches: Launches
    is_whole: bool  # Whether the launches are those of the whole run.
    likeness: Likeness
    tokens: Array
    loop: Loop

    def cuts(self, start: int) -> Array:
        """Return where each turn begins in launch order, and last where the last one stops.

        The loop's body begins at the position `start`, which lies in the typical turn.
        """
        tokens, turn = self.tokens, self.loop.turn(self.loop.typical)
        anchors = self._anchors()
        if turn.stop - turn.start == 1:
            return end_to_end(anchors, anchors[-1:] + 1)

        # A turn stops after the same launch as the typical one.
        closer = start - 1 if start > turn.start else turn.stop - 1
        closers = self._like(closer)
        count = np.count_nonzero(tokens[turn.start : closer + 1] == tokens[closer])

        def stops(anchors: Array) -> Array:
            last = closers.take(np.searchsorted(closers, anchors) + count - 1, mode="clip")
            after: Array = np.maximum(last, anchors) + 1
            return after

        # The body begins with this anchor, or else holds the next.
        cuts = anchors
        if start != turn.start:
            openers = self._like(start)
            before = np.count_nonzero(tokens[start : turn.stop] == tokens[start])

            def opening(block: slice) -> Array:
                own, previous = anchors[block], anchors.take(np.arange(block.start, block.stop) - 1)
                at: Array = openers.take(np.searchsorted(openers, own) - before, mode="clip")
                # A turn that lacks that launch, as a prefill may, begins where the last one stops.
                is_too_early = at <= previous
                is_too_early[0] &= block.start > 0
                lost = np.flatnonzero((at > own) | is_too_early)
                at[lost] = np.minimum(stops(previous[lost]), own[lost])
                return at

            cuts = filled(opening, len(anchors), openers.dtype)
        return end_to_end(cuts, stops(anchors[-1:]))

    def _like(self, at: int) -> Array:
        """Return the order of every launch in the run that is like the one at this position."""
        if self.is_whole:
            return self.launches.order.compress(self.tokens == self.tokens[at])
        return self.reader.like(self.launches, at, self.likeness)

    def _anchors(self) -> Array:
        at = int(self.loop.at[self.loop.typical])
        if self.is_whole:
            # Launches are counted here, since their ids also count calls that were not recorded.
            return self.launches.order[self.loop.at[_without_strays(self.loop.at)]]
        anchors = self._like(at)
        if self.loop.is_pair:
            anchors = self._right_after(self._like(at - 1), anchors, at)
        return anchors[_without_strays(anchors)]

    def _right_after(self, firsts: Array, seconds: Array, known: int) -> Array:
        """Return the seconds with no more work since a first than the one at `known` has."""
        orders = [in_order(launch_order(rows, self.reader.by_id)) for rows in self.reader.work]
        pairs = GrowingColumns(len(seconds), seconds.dtype, np.int64)
        last = 0
        for block in blocks(len(seconds)):
            before = np.searchsorted(firsts, own := seconds[block])
            at, last = np.flatnonzero(np.diff(before, prepend=last)), int(before[-1])
            edges = np.array([firsts[before[at] - 1] + 1, own[at]])
            counts = [np.diff(np.searchsorted(each, edges), axis=0)[0] for each in orders]
            pairs.add(own[at], np.sum(counts, axis=0))
        seconds, between = pairs.finish()
        usual = between.take(np.searchsorted(seconds, self.launches.order[known]), mode="clip")
        paired: Array = seconds[between <= usual]
        return paired


def _without_strays(anchors: Array) -> slice:
    """Leave out the anchors before and after the loop that come too closely for turns of it."""
    if len(anchors) < 2:
        return slice(None)
    picks = np.arange(0, len(anchors) - 1, len(anchors) // _EDGE_TURNS + 1)
    least = np.median(anchors[picks + 1] - anchors[picks]) / 3
    head, tail = np.diff(anchors[:_EDGE_TURNS]), np.diff(anchors[-_EDGE_TURNS:])[::-1]
    return slice(int(np.argmax(head > least)), len(anchors) - int(np.argmax(tail > least)))
