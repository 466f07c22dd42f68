"""The arrows of a Chrome trace, from each launch call to its work, and their ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpufl.exporters.trace.layout import Trace
from gpufl.model.arrays import Array, group

_LARGEST_ID = 2**52  # JavaScript's numbers must also hold the spare ids above this exactly.


class Flow(NamedTuple):
    """Arrows as columns. A tail and a head are indices of slices."""

    id: Array
    tail: Array
    head: Array
    tail_ns: Array
    head_ns: Array


class Flows:
    """The arrows of one file.

    TraceLens finds a call's work through the arrow whose id is the call's correlation id, as in
    PyTorch's traces. But viewers need distinct ids, and correlation ids repeat in a graph's replay
    and across processes. So the first arrow with a correlation id keeps it, and the others get ids
    that no call in the file has.
    """

    def __init__(self, trace: Trace, spans: Sequence[slice]) -> None:
        self._trace = trace
        slices = np.concatenate([np.arange(0), *(np.arange(at.start, at.stop) for at in spans)])
        ids = trace.correlation_id[slices]
        usable = (ids >= 0) & (ids < _LARGEST_ID)
        self._first_spare = int(ids.max(initial=0, where=usable)) + 1
        work = slices[usable & (trace.call[slices] >= 0)]
        # An arrow that ends on its call would have TraceLens take the call for its own work.
        work = work[~self._launch(work)[2]]
        self._keeps_id = np.zeros(len(trace.call), np.bool_)
        self._keeps_id[work[group(trace.correlation_id[work])[1]]] = True

    def of(self, slices: Array) -> Flow:
        """Return an arrow for each slice. Ignore the arrow of a slice that has no launch call."""
        calls, call_ns, too_early = self._launch(slices)
        trace = self._trace
        work_ns = trace.start_ns[slices]
        return Flow(
            np.where(
                self._keeps_id[slices], trace.correlation_id[slices], self._first_spare + slices
            ),
            np.where(too_early, slices, calls),
            np.where(too_early, calls, slices),
            np.where(too_early, work_ns, call_ns),
            np.maximum(call_ns, work_ns),
        )

    def _launch(self, slices: Array) -> tuple[Array, Array, Array]:
        """Return each slice's call, a time in that call, and whether the work ended before it."""
        trace = self._trace
        calls = np.where(trace.call[slices] >= 0, trace.call[slices], slices)
        # Clocks can put work before its call, and viewers drop an arrow that runs backwards. It
        # then lies just inside the call if the work still ran, and else points the other way.
        call_ns = np.minimum(trace.start_ns[calls] + (calls > slices), trace.end_ns[calls])
        return calls, call_ns, (calls > slices) & (trace.end_ns[slices] <= call_ns)
