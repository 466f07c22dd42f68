"""Each range's times under the three ceilings, summed over its runs and over processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpufl.device.arch_file import Arch
from gpufl.engine.process_view import ProcessView
from gpufl.format.telemetry import Track
from gpufl.model.arrays import Array, group
from gpufl.sections.ranges.paths import Paths, find_paths
from gpufl.sections.ranges.totals import MOST_PATHS
from gpufl.sections.roofline.ceilings import Card, Ceilings, ceilings_for
from gpufl.sections.roofline.clocks import sampled_clock
from gpufl.sections.roofline.owned import declares_work, owned_by_declaration

# In the order in which they win a tie, each with the key of its time.
BOUNDS = {
    "COMPUTE_BOUND": "compute_ns",
    "MEMORY_BOUND": "transfer_ns",
    "LATENCY_BOUND": "latency_ns",
}


class Subject(NamedTuple):
    """What gets one row."""

    path: tuple[str, ...]
    dtype: str
    card: Card
    has_bytes: bool


class RooflineTotals:
    def __init__(self) -> None:
        self.sums: dict[Subject, dict[str, float]] = {}
        self.left_out = 0  # runs of ranges
        self.any_declared = False

    def merge(self, other: RooflineTotals) -> None:
        for subject, sums in other.sums.items():
            self._include(subject, sums)
        self.left_out += other.left_out
        self.any_declared |= other.any_declared

    def _include(self, subject: Subject, sums: Mapping[str, float]) -> None:
        own = self.sums.setdefault(subject, defaultdict(int))
        for key, amount in sums.items():
            own[key] += amount

    def add(self, process: ProcessView, tracks: Mapping[int, Track], arch: Arch) -> None:
        """`tracks` are the process's, by device."""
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
            subject = Subject(
                tuple(map(process.range_names.label, _trail(paths, path[one]))),
                texts[dtypes[one]] if dtypes[one] >= 0 else "",
                Card.of(process.file.metadata.device(int(owned.device[one])) or {}),
                bool(moved[one] > 0),
            )
            ceilings = ceilings_for(subject.card, subject.dtype, arch)
            counts = owned.sums["count"][at]
            self._include(subject, {key: int(each[at].sum()) for key, each in owned.sums.items()})
            self._include(subject, _under_ceilings(flops[at], moved[at], counts, ceilings))


def _trail(paths: Paths, path: int) -> list[int]:
    return [*_trail(paths, paths.parent[path]), int(paths.name[path])] if path >= 0 else []


def _under_ceilings(flops: Array, moved: Array, counts: Array, roof: Ceilings) -> dict[str, float]:
    """Each run has a roofline time of its own, so large ones and small ones do not average out."""
    times = np.array(
        [
            flops.clip(0) / ((roof.tflops or np.inf) * 1e3),
            moved.clip(0) / (roof.gbps or np.inf),
            np.full(len(counts), (roof.latency_us or 0) * 1e3),
        ]
    )
    under = np.bincount(times.argmax(0), times.max(0) * counts, len(BOUNDS))
    runs = counts.astype(object)  # a long job's operations pass 2**63
    return {
        "flops": (flops.clip(0).astype(object) * runs).sum(),
        "bytes": (moved.clip(0).astype(object) * runs).sum(),
        **dict(zip(BOUNDS.values(), (times * counts).sum(1).tolist(), strict=True)),
        **dict(zip(BOUNDS, under.tolist(), strict=True)),
    }
