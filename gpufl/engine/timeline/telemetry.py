"""Turns telemetry samples into step curves that line up with the kernels."""

from __future__ import annotations

import numpy as np

from gpufl.engine.selection import SelectedCapture
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.series import GPM, GROUPS

# These series are means over the time before each sample. The others are instant readings.
MEANS = {*GPM, "utilization", "memory_utilization", *GROUPS["pcie"], *GROUPS["nvlink"]}


def xids_in(track: Track, view: SelectedCapture) -> list[tuple[int, int]]:
    """Return the time and code of each Xid in the selected period, in order."""
    start_ns, end_ns = view.period
    return sorted(xid for xid in track.xids if start_ns <= xid[0] <= end_ns)


class TelemetrySteps:
    """One GPU's series. Each value holds from its time until the next, so the last has no length.

    Times count from the origin. The first and the last can lie outside the period from `start_ns`
    to `end_ns`, so that a period between two samples still has its values.
    """

    def __init__(self, track: Track, view: SelectedCapture, origin_ns: int) -> None:
        self.track = track
        self.start_ns = max(view.period[0] - origin_ns, 0)
        self.end_ns = view.period[1] - origin_ns
        self.xids = [(time_ns - origin_ns, code) for time_ns, code in xids_in(track, view)]
        times = track.time_ns - origin_ns
        first = max(int(np.searchsorted(times, self.start_ns, "right")) - 1, 0)
        stop = int(np.searchsorted(times, self.end_ns)) + 1
        overlaps = len(times) and times[0] <= self.end_ns and times[-1] >= self.start_ns
        self._kept = slice(first, stop if overlaps else first)
        self.time_ns: Array = times[self._kept]
        # A series that was never read is one that the GPU lacks.
        read = (name for name, values in track.series.items() if not np.isnan(values).all())
        self.names = list(read) if overlaps else []

    def values(self, name: str) -> Array:
        """Return the value that holds from each time on, or NaN where there is no reading."""
        values: Array = self.track.series[name][self._kept]
        if name in MEANS:
            return np.append(values[1:], values[-1])
        if self.time_ns[-1] > self.end_ns:
            # The last reading was taken after the period, and says nothing about it.
            return np.append(values[:-1], values[-2])
        return values


def telemetry_steps(view: SelectedCapture, origin_ns: int) -> list[TelemetrySteps]:
    """Return the curves of each GPU that has any. Only runs of the kernel pass have a timeline."""
    traced = (t for t in view.tracks if "kernel" in view.whole.files[t.process].metadata.passes)
    found = (TelemetrySteps(track, view, origin_ns) for track in traced)
    return [steps for steps in found if steps.names or steps.xids]
