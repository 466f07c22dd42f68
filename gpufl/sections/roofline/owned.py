"""The GPU work of one process's ranges, grouped by path and by the work that they declare."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpufl.engine.joins import WORK_TABLES, makes_work
from gpufl.engine.process_view import ProcessView
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array, split
from gpufl.model.blocks import blocks
from gpufl.model.series import THROTTLE_REASONS
from gpufl.sections.ranges.paths import RunningTotals, find_paths, owned_amounts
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


_SUMS = ("launches", "gpu_ns", "launch_call_ns", "clocked_ns", "clocked_ns_mhz")


@dataclass
class Owned:
    """Arrays with an element for each set of ranges that share path, thread and declaration."""

    example: Array  # The row of one range of the set.
    sums: dict[str, Array]  # The keys are those of _SUMS, `count` and `own_ns`.
    device: Array  # The device that ran most of the set's time.


def declares_work(process: ProcessView) -> Array:
    """Mark the templates of the ranges that declare FLOPs or bytes, and that no window cut."""
    ranges = process.ranges
    declared = (ranges.shared("flops") > 0) | (ranges.shared("bytes") > 0)
    marks: Array = declared & (ranges.shared("cut") == 0)
    return marks


def owned_by_declaration(process: ProcessView, clocks: Mapping[int, SampledClock]) -> Owned:
    paths, devices = find_paths(process, process.ranges.template), sorted(process.file.devices)
    totals = owned_amounts(
        process, paths, RunningTotals(_by_segment(process, devices or [0], clocks))
    )
    rows = np.flatnonzero((paths.of_range >= 0) & declares_work(process)[process.ranges.template])
    chosen, first, counts = np.unique(paths.of_range[rows], return_index=True, return_counts=True)
    named, times = np.split(totals[:, chosen], [len(_SUMS)])
    sums = {**dict(zip(_SUMS, named, strict=True)), "count": counts, "own_ns": times.sum(0)}
    return Owned(rows[first], sums, np.array(devices or [0])[times.argmax(0)])


def _by_segment(
    process: ProcessView, devices: list[int], clocks: Mapping[int, SampledClock]
) -> Array:
    """Return totals by segment: a row for each of _SUMS, then one for each device's own time."""
    segment, calls = process.ownership.segment, process.calls
    # The extra last column takes the work that has no call.
    totals = np.zeros((len(_SUMS) + len(devices), process.ownership.segments + 1), np.int64)
    launches, gpu_ns, call_ns, *clocked = totals[: len(_SUMS)]
    launching = process.templates_where("host_calls", "name", makes_work)
    for block in blocks(len(calls)):
        lengths = calls.duration[block].clip(0) * launching.take(calls.template[block])
        np.add.at(call_ns, segment[:-1][block], lengths.astype(np.int64))
    for table in WORK_TABLES:
        rows = process.rows[table]
        for block in blocks(len(rows)):
            owners, (start, end) = segment.take(process.call_of[table][block]), rows.times(block)
            end = np.maximum(end, start)
            np.add.at(gpu_ns, owners, end - start)
            start = start + process.waits(table, block)
            np.add.at(launches, owners, int(table == "kernels"))
            for device, at in split(rows.values("device", block)):
                times = totals[len(_SUMS) + (devices.index(device) if device in devices else 0)]
                np.add.at(times, owners[at], end[at] - start[at])
                amounts = clocks[device].during(start[at], end[at]) if device in clocks else ()
                for total, amount in zip(clocked, amounts, strict=False):
                    np.add.at(total, owners[at], amount)
    return totals[:, :-1]
