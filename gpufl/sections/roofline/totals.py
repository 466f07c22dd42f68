"""Each range's time under the three ceilings, summed over its executions and over processes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.process_view import ProcessView
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array, group
from gpufl.model.workers import Mergeable
from gpufl.sections.ranges.paths import Paths, find_paths
from gpufl.sections.ranges.tree import MOST_PATHS
from gpufl.sections.roofline.ceilings import Card, ceilings_for
from gpufl.sections.roofline.owned import declares_work, owned_by_declaration, sampled_clock
from gpufl.sections.roofline.types import Ceilings

# The first of these wins a tie.
BOUNDS = ("COMPUTE_BOUND", "MEMORY_BOUND", "LATENCY_BOUND")


class RangeKey(NamedTuple):
    """The ranges that share one entry of the roofline."""

    path: tuple[str, ...]
    dtype: str
    card: Card
    has_bytes: bool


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


class RooflineTotals:
    def __init__(self) -> None:
        self.sums: dict[RangeKey, RangeSums] = {}
        self.left_out = 0  # The executions of ranges that have no entry.
        self.any_declared = False

    def merge(self, later: RooflineTotals) -> None:
        for key, sums in later.sums.items():
            self.sums.setdefault(key, RangeSums()).merge(sums)
        self.left_out += later.left_out
        self.any_declared |= later.any_declared

    def add(self, process: ProcessView, tracks: Mapping[int, Track], arch: Arch) -> None:
        """Add a process, whose telemetry `tracks` has by device."""
        if not declares_work(process).any():
            return
        self.any_declared = True
        if process.period or not process.recorded_calls:
            return
        clocks = {at: clock for at, each in tracks.items() if (clock := sampled_clock(each))}
        owned, paths = owned_by_declaration(process, clocks), find_paths(process)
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
