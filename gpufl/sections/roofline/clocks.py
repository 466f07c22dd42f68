"""The SM clock during pieces of work, from the samples around them."""

from __future__ import annotations

import numpy as np

from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array
from gpufl.model.series import THROTTLE_REASONS
from gpufl.sections.telemetry.sample_weights import REACH_NS, reaches

_MOST_MHZ = 100_000  # With this cap, sums of cycles cannot overflow, whatever a file holds.


class SampledClock:
    """The SM clock as a step function, which is known for up to REACH_NS before each sample.

    Between two close samples the higher clock counts, since either may have caught the GPU at rest.
    """

    def __init__(self, track: Track) -> None:
        masks = np.nan_to_num(track.series.get("throttle_reasons", 0)).astype(np.int64)
        mhz = np.where(masks & THROTTLE_REASONS["idle"], np.nan, track.series["sm_clock"])
        earlier = np.where(np.diff(track.time_ns) <= REACH_NS, mhz[:-1], np.nan)
        within = np.nan_to_num(np.fmax(np.append(np.nan, earlier), mhz)).clip(0, _MOST_MHZ)
        between = np.column_stack([within, np.zeros_like(within)]).ravel()[:-1]
        self._origin = int(track.time_ns[0])
        self._times = (reaches(track.time_ns) - self._origin).astype(np.float64)
        lengths = np.diff(self._times)
        self._running = [np.append(0, np.cumsum(lengths * each)) for each in (between > 0, between)]

    def during(self, start: Array, end: Array) -> list[Array]:
        """Return the ns of each interval in which the clock is known, and those ns times MHz."""
        ends = [(each - self._origin).astype(np.float64) for each in (start, end)]
        integrals = ([np.interp(at, self._times, each) for at in ends] for each in self._running)
        return [np.rint(last - first).astype(np.int64) for first, last in integrals]


def sampled_clock(track: Track | None) -> SampledClock | None:
    has_clock = track and "sm_clock" in track.series and len(track.time_ns) > 1
    return SampledClock(track) if track and has_clock else None
