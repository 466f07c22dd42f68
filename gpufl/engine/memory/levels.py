"""Allocated and reserved memory as step curves, for a timeline or a trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.memory.lifetimes import Pool, pools_in, templates_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks

_TITLES = {"torch": "PyTorch", "cuda": "CUDA", "pinned": "Pinned host memory"}


class Levels(NamedTuple):
    """One pool's curves. Each value holds from its time until the next."""

    process: int
    pool: Pool
    time_ns: Array  # It counts from the origin.
    curves: dict[str, Array]  # The bytes, by the curve's title.


def memory_levels(view: SelectedCapture, origin_ns: int) -> Iterator[Levels]:
    """Yield the curves of the selected processes, from their first selected work to their last."""
    for index in np.flatnonzero(view.processes).tolist():
        if view.whole.files[index].has_rows("memory_levels"):
            yield from levels_of(view.process(index), origin_ns)


def levels_of(process: ProcessView, origin_ns: int) -> Iterator[Levels]:
    for pool in pools_in(process, "memory_levels"):
        yield from _levels(process, pool, origin_ns)


def _levels(process: ProcessView, pool: Pool, origin_ns: int) -> Iterator[Levels]:
    rows = process.rows["memory_levels"]
    at = np.flatnonzero(templates_of(process, "memory_levels", pool)[rows.template] & rows.timed())
    at = at[np.argsort(rows.start[at], kind="stable")]
    # A row has the highest level between its start and its end, and the level that follows.
    times = np.maximum.accumulate(np.stack(rows.times(at), axis=1).ravel())
    first_ns, last_ns = _period(process)
    first = max(int(np.searchsorted(times, first_ns, "right")) - 1, 0)
    stop = int(np.searchsorted(times, last_ns, "right"))
    if stop <= first:
        return
    shown = np.append(np.arange(first, stop), stop - 1)  # The last level holds until the end.
    times = np.append(times[first:stop], last_ns).clip(first_ns)

    def curve(within: str, after: str) -> Array:
        values: Array = np.stack([rows.values(within, at), rows.values(after, at)], axis=1)
        return values.ravel().take(shown).astype(np.int64)

    title = _TITLES.get(pool.allocator, pool.allocator)
    curves = {title: curve("peak_bytes", "allocated_bytes")}
    if pool.allocator != "pinned":
        curves = {f"{title} allocated": curves[title]}
    if pool.allocator == "torch":
        curves[f"{title} reserved"] = curve("reserved_bytes", "reserved_bytes")
    yield Levels(process.index, pool, (times - origin_ns).clip(0), curves)


def _period(process: ProcessView) -> tuple[int, int]:
    """Return when the selected kernels and changes of memory begin, or else --from, and end."""
    spans = []
    for table in ("kernels", "memory_levels"):
        rows = process.rows[table]
        for block in blocks(len(rows)):
            start, end = rows.times(process.selected_rows(table, block))
            if (is_timed := start != 0).any():
                spans += [start[is_timed].min(), end[is_timed].max(initial=0)]
    period = process.clipped(np.array(spans or [0]))
    return process.period[0] if process.period else int(period.min()), int(period.max())
