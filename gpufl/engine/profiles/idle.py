"""Sums a device's idle time by the host's stack that it is charged to, and by its cause."""

from __future__ import annotations

import threading

import numpy as np

from gpufl.engine.activity import Activity
from gpufl.engine.gaps import Gaps, join_gaps
from gpufl.engine.host.causes import Cause
from gpufl.engine.host.periods import gap_time, host_threads
from gpufl.engine.profiles.merging import Profile, ProfileSum
from gpufl.engine.profiles.totals import SiteWork, add_part
from gpufl.engine.sweep import WorkBlock
from gpufl.engine.work import DeviceWork
from gpufl.model.arrays import Array, search_sorted, sums

# The host is not sampled in a shorter gap. Unless it allocated or loaded something there, the gap
# goes whole to the launch that ends it, which is much quicker to work out.
_SHORT_GAP_NS = 500_000


def _rows(frame: Array, cause: Array, ns: Array) -> SiteWork:
    return SiteWork(frame, cause, np.zeros(len(frame), np.int8), ns)


class IdleReader:
    """Takes part in the pass over a device's work, and adds a Profile of its gaps to `totals`."""

    def __init__(self, device: DeviceWork, totals: ProfileSum) -> None:
        self._device, self._totals = device, totals
        self._threads, self._frames = host_threads(device.process), len(device.process.stacks)
        self._threads.call_frames(np.empty(0, np.intp))  # The threads must not each make its index.
        self._stalls = self._threads.stalls
        self._long: list[Gaps] = []
        self._parts: list[SiteWork] = []
        self._lock = threading.Lock()

    def read(self, block: WorkBlock) -> None:
        gaps, lengths, (begun, ended) = block.gaps, block.gaps.lengths, self._stalls
        calls, is_long = block.work.call.take(gaps.after), lengths >= _SHORT_GAP_NS
        if len(begun):
            is_long |= search_sorted(ended, gaps.start, "right") < search_sorted(begun, gaps.end)
        self._long.append(gaps.only(is_long).with_positions(block.work))
        lengths *= ~is_long & (calls >= 0)
        late = (self._device.process.calls.times(calls)[1] - gaps.start).clip(0, lengths)
        frames = self._threads.call_frames(calls)
        for cause, ns in ((Cause.LAUNCHING, late), (Cause.QUEUED, lengths - late)):
            at = np.flatnonzero(totals := sums(frames, ns, self._frames))
            with self._lock:
                add_part(self._parts, _rows(at, np.full(len(at), cause), totals[at]))

    def finish(self, activity: Activity) -> None:
        process, (work, gaps) = self._device.process, join_gaps(self._device, self._long)
        # The order of the rows breaks later ties, so it must not depend on blocks or threads.
        short = SiteWork.summed(self._parts)
        order = np.lexsort((short.frame, short.name))
        parts = [SiteWork(*(column[order] for column in short))]
        if len(gaps):
            spent = gap_time(process, gaps.start, gaps.end, work.call.take(gaps.after))
            parts.append(_rows(spent.frame, spent.cause, spent.ns))
        nothing, syncs = SiteWork.summed([]), np.zeros(self._frames, np.int64)
        self._totals.add(Profile(process.stacks, nothing, syncs, SiteWork.summed(parts)))
