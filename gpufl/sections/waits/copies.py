"""The copies from and to pageable memory that a program's loop makes, and their finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpufl.engine.activity import REPEATS, Activity
from gpufl.engine.job import Job, Trait
from gpufl.model.arrays import Array
from gpufl.model.blocks import rows_where
from gpufl.model.finding import LEAST_NS, Finding, size
from gpufl.model.workers import Mergeable
from gpufl.sections.section import Context
from gpufl.sections.waits.findings import each_step, how_often
from gpufl.sections.waits.places import Place, Places

# A smaller copy takes about as long from pinned memory.
_LEAST_BYTES = 65_536
_LEAST_SHARE = 0.05
# A burst this many times the usual one is the upload of a model, not a step of the loop.
_OUTLIER = 8


def _repeated(activity: Activity, start: Array, sizes: Array) -> Array:
    """Mark the copies that a loop makes. The copies between two kernels form one burst."""
    if activity.device.process.judged:
        return np.ones(len(sizes), np.bool_)
    burst = np.unique(activity.device.kernels_before(start), return_inverse=True)[1]
    moved = np.bincount(burst, sizes)
    if len(moved) < REPEATS:
        # A loop of copies alone moves one size again and again; a model's weights differ.
        return np.full(len(sizes), sizes.min() == sizes.max())
    marks: Array = moved[burst] <= _OUTLIER * np.median(moved)
    return marks


class PageableCopies(Mergeable):
    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        # Each device's exposed time, whether most of it is in uploads, and its costliest line.
        self._devices: list[tuple[int, bool, Place]] = []

    def add(self, activity: Activity) -> None:
        process = activity.device.process
        copies = process.rows["memcpys"]
        uploads = process.templates_where("memcpys", "source_memory", "pageable".__eq__)
        downloads = process.templates_where("memcpys", "destination_memory", "pageable".__eq__)
        # A row may stand for a batch of copies. One whose bytes are unknown has 0, and is left out.
        pageable = copies.shared("bytes") // copies.shared("copies") >= _LEAST_BYTES
        pageable &= (uploads | downloads) & (copies.shared("device") == activity.device.number)
        selected = process.selected_mask("memcpys")
        rows = rows_where(lambda at: pageable.take(copies.template[at]) & selected[at], len(copies))
        start, end = map(process.clipped, copies.times(rows))
        finished = (start > 0) & (end > start)
        start, end, rows = start[finished], end[finished], rows[finished]
        sizes = copies.values("bytes", rows)
        if len(sizes) < REPEATS or not (in_loop := _repeated(activity, start, sizes)).any():
            return
        start, end, sizes, rows = start[in_loop], end[in_loop], sizes[in_loop], rows[in_loop]
        exposed = np.maximum(end - start - activity.kernel_time(start, end), 0)
        exposed_ns = min(int(exposed.sum()), activity.times.busy)
        self._totals["copies"] += int(copies.values("copies", rows).sum())
        self._totals["bytes"] += int(sizes.sum())
        self._totals["total_ns"] += int((end - start).sum())
        self._totals["exposed_ns"] += exposed_ns
        if exposed_ns >= _LEAST_SHARE * activity.working_ns:
            is_upload = 2 * int(exposed[uploads[copies.template[rows]]].sum()) >= exposed_ns
            place = Places(process).costliest(process.frames_of("memcpys", rows), exposed)
            self._devices.append((exposed_ns, is_upload, place))

    def findings(self, context: Context, job: Job) -> Iterator[Finding]:
        totals, exposed_ns = self._totals, self._totals["exposed_ns"]
        if not self._devices or exposed_ns < max(_LEAST_SHARE * context.working_ns, LEAST_NS):
            return
        _, is_upload, place = max(self._devices, key=lambda each: each[0])
        pin = "pin_memory=True in the DataLoader" if Trait.LOADER in job else "tensor.pin_memory()"
        yield Finding(
            "pageable_copies",
            f"slow copies {'from' if is_upload else 'to'} pageable host memory",
            f"{size(totals['bytes'] / totals['copies'])} was copied "
            f"{how_often(context, totals['copies'])}, at "
            f"{size(1e9 * totals['bytes'] / totals['total_ns'])}/s. For "
            f"{each_step(context, exposed_ns)}, no kernel ran beside them.{place.sentences()}",
            job.choose(
                pytorch=f"Pin the host memory ({pin}), and copy with non_blocking=True."
                if is_upload
                else "Copy less, or into a pinned tensor with copy_(..., non_blocking=True).",
                jax="Keep the arrays on the device, or move them a step ahead of their use.",
                cupy="Pin the host array (cupyx.empty_pinned), and copy on another stream.",
                other="Pin the host buffer (cudaMallocHost), and copy on another stream to overlap "
                "with kernels.",
            ),
            exposed_ns / context.working_ns,
            dict(totals),
            call_site=place.line,
            saves_ns=round(context.per_step(exposed_ns)),
        )
