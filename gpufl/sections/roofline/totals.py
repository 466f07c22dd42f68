"""Each range's time under the three ceilings, summed over its executions and over processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.joins import WORK_TABLES, makes_work
from gpufl.engine.operators.charges import Operator
from gpufl.engine.process_view import ProcessView
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array, group, split
from gpufl.model.blocks import blocks, looked_up, rows_where
from gpufl.model.disk_arrays import long_zeros
from gpufl.model.series import THROTTLE_REASONS
from gpufl.model.workers import Mergeable
from gpufl.sections.ranges import MOST_PATHS
from gpufl.sections.ranges.paths import Paths, RunningTotals, find_paths, owned_amounts
from gpufl.sections.roofline.ceilings import Card, Ceilings, ceilings_for
from gpufl.sections.telemetry.statistics import REACH_NS, reaches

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


def sampled_clocks(tracks: Mapping[int, Track]) -> dict[int, SampledClock]:
    return {
        device: SampledClock(track)
        for device, track in tracks.items()
        if "sm_clock" in track.series and len(track.time_ns) > 1
    }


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
    paths = find_paths(process, process.ranges.template)
    devices = sorted(process.file.devices) or [0]
    totals = owned_amounts(process, paths, RunningTotals(_by_segment(process, devices, clocks)))
    declares = (paths.of_range >= 0) & looked_up(declares_work(process), process.ranges.template)
    rows = rows_where(declares.__getitem__, len(declares))
    chosen, first, counts = np.unique(paths.of_range[rows], return_index=True, return_counts=True)
    named, times = np.split(totals[:, chosen], [len(_SUMS)])
    sums = {**dict(zip(_SUMS, named, strict=True)), "count": counts, "own_ns": times.sum(0)}
    return Owned(rows[first], sums, np.array(devices)[times.argmax(0)])


def _by_segment(
    process: ProcessView, devices: list[int], clocks: Mapping[int, SampledClock]
) -> list[Array]:
    """Return totals by segment: an array for each of _SUMS, then one for each device's own time."""
    segment, calls = process.ownership.segment, process.calls
    # The extra last entry takes the work that has no call.
    totals = [long_zeros(process.ownership.segments + 1, np.int64) for _ in (*_SUMS, *devices)]
    launches, gpu_ns, call_ns, *clocked = totals[: len(_SUMS)]
    launching = process.templates_where("host_calls", "name", makes_work)
    for block in blocks(len(calls)):
        lengths = process.call_times(block) * launching.take(calls.template[block])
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
    return [each[:-1] for each in totals]


# The first of these wins a tie.
BOUNDS = ("COMPUTE_BOUND", "MEMORY_BOUND", "LATENCY_BOUND")


class RangeKey(NamedTuple):
    """The ranges that share one entry of the roofline."""

    path: tuple[str, ...]
    dtype: str
    card: Card
    has_bytes: bool
    operator: Operator | None = None  # It is set if the entry is an operator's and not a range's.


@dataclass
class RangeSums(Mergeable):
    count: int = 0
    launches: int = 0
    gpu_ns: int = 0
    own_ns: int = 0
    launch_call_ns: int = 0
    clocked_ns: int = 0  # The own time for which the SM clock was sampled.
    clocked_ns_mhz: int = 0  # That time, multiplied by the clock.
    flops: int = 0
    bytes: int = 0
    # These have a value for each of BOUNDS: the time that the work would take at that ceiling, and
    # the same for only the executions that it limits.
    ceiling_ns: Array = field(default_factory=lambda: np.zeros(len(BOUNDS)))
    limited_ns: Array = field(default_factory=lambda: np.zeros(len(BOUNDS)))

    def add_declared(self, flops: Array, moved: Array, counts: Array, roof: Ceilings) -> None:
        """Each execution is judged alone, so that large ones and small ones do not average out."""
        flops, moved = flops.clip(0), moved.clip(0)
        times = np.array(
            [
                flops / ((roof["tflops"] or np.inf) * 1e3),
                moved / (roof["gbps"] or np.inf),
                np.full(len(counts), (roof["latency_us"] or 0) * 1e3),
            ]
        )
        self.ceiling_ns += (times * counts).sum(1)
        self.limited_ns += np.bincount(times.argmax(0), times.max(0) * counts, len(BOUNDS))
        # Python's integers are needed, since a long job's operations pass 2**63.
        self.flops += (flops.astype(object) * counts.astype(object)).sum()
        self.bytes += (moved.astype(object) * counts.astype(object)).sum()


class RooflineTotals(Mergeable):
    def __init__(self) -> None:
        self.sums: dict[RangeKey, RangeSums] = {}
        self.left_out = 0  # The executions of ranges that have no entry.
        self.any_declared = False

    def add(self, process: ProcessView, tracks: Mapping[int, Track], arch: Arch) -> None:
        """Add a process, whose telemetry `tracks` has by device."""
        if not declares_work(process).any():
            return
        self.any_declared = True
        if process.period or not process.recorded_calls:
            return
        owned, paths = owned_by_declaration(process, sampled_clocks(tracks)), find_paths(process)
        flops, moved = (process.ranges.values(key, owned.example) for key in ("flops", "bytes"))
        dtypes = process.codes("ranges", "dtype")[process.ranges.template[owned.example]]
        path = paths.of_range[owned.example]
        numbers, first = group(path, dtypes, owned.device, (moved > 0).astype(np.int64))
        time_ns = np.bincount(numbers, owned.sums["own_ns"], len(first))
        kept = np.argsort(-time_ns, kind="stable")[:MOST_PATHS]
        self.left_out += int(owned.sums["count"][~np.isin(numbers, kept)].sum())
        texts = process.whole.texts
        for number in kept.tolist():
            at, one = np.flatnonzero(numbers == number), first[number]
            key = RangeKey(
                tuple(map(process.range_names.label, _name_codes(paths, path[one]))),
                texts[dtypes[one]] if dtypes[one] >= 0 else "",
                Card.of(process.file.metadata.device(int(owned.device[one]))),
                bool(moved[one] > 0),
            )
            sums = RangeSums()
            vars(sums).update((name, int(each[at].sum())) for name, each in owned.sums.items())
            roof = ceilings_for(key.card, key.dtype, arch)
            sums.add_declared(flops[at], moved[at], owned.sums["count"][at], roof)
            self.sums.setdefault(key, RangeSums()).merge(sums)


def _name_codes(paths: Paths, path: int) -> list[int]:
    return [*_name_codes(paths, paths.parent[path]), int(paths.name[path])] if path >= 0 else []
