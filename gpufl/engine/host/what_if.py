"""Predicts how much sooner a device's work would end if the host waited less or did less.

A wait costs more than the gap beside it. It takes away the host's lead, so the GPU starves through
whatever short kernels follow. Host code, on the other hand, costs nothing while the queue is full.

Both follow from one quantity, the lag of a launch: the time that the host needs to reach it without
waiting, less the time that the GPU needs to reach it without idling. The GPU idles whenever the
lag reaches a new high. A wait that drains the queue brings the two level again, so the idle time is
the sum, over the stretches between such waits, of how far the lag rises above its first value.
With no change, that sum is the idle time that was measured.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpufl.engine.host.events import Events
from gpufl.model.arrays import Array


class Change(NamedTuple):
    """Each array has an entry for each event."""

    host_ns: Array  # The host's time that goes, up to the return of that event's call.
    gpu_ns: Array  # The time of its work that goes.
    no_wait: Array  # A mask of the calls that no longer wait.

    @classmethod
    def nothing(cls, events: Events) -> Change:
        zeros = np.zeros(len(events), np.int64)
        return cls(zeros, zeros, zeros > 0)

    def along_with(self, other: Change) -> Change:
        """Join two changes that may both remove the same time."""
        return Change(*map(np.maximum, self, other))

    def plus(self, other: Change) -> Change:
        """Join two changes that remove different parts of the host's time."""
        return self.along_with(other)._replace(host_ns=self.host_ns + other.host_ns)


class WhatIf:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._lag = np.cumsum(events.idle_ns - events.waited_ns) - events.slack_ns
        # The GPU's idle time counts towards the launch that ends it, but a call before that launch
        # may have returned well into it.
        self._lag += np.minimum(events.behind_ns, events.idle_ns.take(events.next_launch))

    def idle_ns(self, change: Change) -> int:
        """Return how long the GPU would still wait for the host."""
        lag = self._lag + np.cumsum(change.gpu_ns - change.host_ns) - change.gpu_ns
        kept = self._events.drains & ~change.no_wait
        waits = np.flatnonzero(kept)
        # The highest lag of a stretch is at a launch, or at the wait that ends it.
        counted = np.where((self._events.row >= 0) | kept, lag, np.iinfo(np.int64).min)
        highs = np.maximum.reduceat(np.append(counted, counted[-1]), np.append(0, waits + 1))
        level = np.append(0, lag.take(waits))
        return int((np.maximum(highs, level) - level).sum())

    def gain_ns(self, change: Change) -> int:
        return int(self._events.idle_ns.sum() + change.gpu_ns.sum()) - self.idle_ns(change)
