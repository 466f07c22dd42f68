"""The finding for repeated copies of pageable memory, which the driver must stage in a buffer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpufl.engine.activity import REPEATS, Activity
from gpufl.model.arrays import Array
from gpufl.model.finding import LEAST_NS, Finding, duration, size
from gpufl.model.mergeable import Mergeable

# A smaller copy takes about as long from pinned memory.
_LEAST_BYTES = 65_536
_LEAST_SHARE = 0.05
# A burst this many times the usual one is the upload of a model, not a step of the loop.
_OUTLIER = 8


class PageableCopies(Mergeable):
    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()

    def add(self, activity: Activity) -> None:
        process = activity.device.process
        copies = process.rows["memcpys"]
        pageable = process.templates_where("memcpys", "source_memory", "pageable".__eq__)
        pageable |= process.templates_where("memcpys", "destination_memory", "pageable".__eq__)
        # A row may stand for a batch of copies. One whose bytes are unknown has 0, and is left out.
        pageable &= copies.shared("bytes") // copies.shared("copies") >= _LEAST_BYTES
        pageable &= copies.shared("device") == activity.device.number
        rows = np.flatnonzero(pageable[copies.template] & process.selected_mask("memcpys"))
        start, end = map(process.clipped, copies.times(rows))
        finished = (start > 0) & (end > start)
        start, end, rows = start[finished], end[finished], rows[finished]
        sizes = copies.values("bytes", rows)
        if len(sizes) < REPEATS or not (in_loop := _repeated(activity, start, sizes)).any():
            return
        start, end, sizes = start[in_loop], end[in_loop], sizes[in_loop]
        exposed = np.maximum(end - start - activity.kernel_time(start, end), 0)
        self._totals["copies"] += int(copies.values("copies", rows[in_loop]).sum())
        self._totals["bytes"] += int(sizes.sum())
        self._totals["total_ns"] += int((end - start).sum())
        self._totals["exposed_ns"] += min(int(exposed.sum()), activity.times.busy)

    def findings(self, working_ns: int) -> Iterator[Finding]:
        totals = self._totals
        if totals["exposed_ns"] >= max(_LEAST_SHARE * working_ns, LEAST_NS):
            yield Finding(
                "pageable_copies",
                "Repeated copies use pageable host memory",
                f"{totals['copies']:,} copies moved {size(totals['bytes'])} at "
                f"{size(1e9 * totals['bytes'] / totals['total_ns'])}/s, and for "
                f"{duration(totals['exposed_ns'])} of that no kernel ran.",
                "Pin the host buffer (cudaMallocHost; in PyTorch, pin_memory=True and "
                "non_blocking=True), and copy on another stream to overlap with kernels.",
                totals["exposed_ns"] / working_ns,
                dict(totals),
            )


def _repeated(activity: Activity, start: Array, sizes: Array) -> Array:
    """Mark the copies that a loop makes. The copies between two kernels form one burst."""
    burst = np.unique(activity.device.kernels_before(start), return_inverse=True)[1]
    moved = np.bincount(burst, sizes)
    if len(moved) < REPEATS:
        # A loop of copies alone moves one size again and again; a model's weights differ.
        return np.full(len(sizes), sizes.min() == sizes.max())
    marks: Array = moved[burst] <= _OUTLIER * np.median(moved)
    return marks
