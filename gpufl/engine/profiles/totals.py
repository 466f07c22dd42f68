"""Sums a process's selected work and waits by the stack that they came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.process_view import ProcessView
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, sum_by, sums
from gpufl.model.blocks import BLOCK_ROWS, blocks, in_turn


class SiteWork(NamedTuple):
    """A row for each pair of a stack and the name of a kernel, copy or fill that it launched."""

    frame: Array  # The innermost frame, or 0 for work without a stack.
    name: Array  # An index into WorkNames.
    launches: Array
    own_ns: Array  # As `kernels[].own_ns` counts it.

    @classmethod
    def summed(cls, parts: list[SiteWork]) -> SiteWork:
        """Return the rows of all parts, with those of the same frame and name added up."""
        nothing = cls(*[np.empty(0, np.int32)] * 4)
        columns = map(np.concatenate, zip(nothing, *parts, strict=True))
        named = dict(zip(cls._fields, columns, strict=True))
        return cls(**sum_by(named, ("frame", "name"), ("launches", "own_ns")))

    def moved(self, place: Array) -> SiteWork:
        """Return the same rows in another tree, in which each frame has the given place."""
        return self._replace(frame=place.take(self.frame))

    def only(self, frames: Array) -> SiteWork:
        """Return the rows of the frames that a mask marks."""
        rows = frames.take(self.frame)
        return SiteWork(*(column[rows] for column in self))

    def by_frame(self, frames: int) -> tuple[Array, Array]:
        """Return the launches and the time of the work whose stack ends in each frame."""
        return sums(self.frame, self.launches, frames), sums(self.frame, self.own_ns, frames)


def site_work(process: ProcessView, device: int | None = None) -> SiteWork:
    """Total the selected kernels, copies and fills within the period, or those of one device."""
    _ = process.stacks  # The threads must not each read it.
    parts: list[SiteWork] = []
    for table in WORK_TABLES:
        for part in _parts(process, table, device):
            add_part(parts, part)
    return SiteWork.summed(parts)


def add_part(parts: list[SiteWork], part: SiteWork) -> None:
    """Append a part. Sum the parts whenever the later ones have far more rows than the first."""
    parts.append(part)
    if sum(len(each.frame) for each in parts) > max(2 * len(parts[0].frame), BLOCK_ROWS):
        parts[:] = [SiteWork.summed(parts)]


def _parts(process: ProcessView, table: str, device: int | None) -> Iterator[SiteWork]:
    rows, names = process.rows[table], WorkNames(process.whole).codes(process, table)
    is_shared = device is not None and (rows.shared("device") != device).any()

    def of_block(block: slice) -> SiteWork:
        at = process.selected_rows(table, block)
        if is_shared:
            is_own = process.selected_mask(table)[block] & (rows.values("device", block) == device)
            at = np.flatnonzero(is_own) + block.start
        own_ns = process.own_times(table, at)
        name, ones = names.take(rows.template[at]), np.ones(len(own_ns), np.int8)
        return SiteWork.summed([SiteWork(process.frames_of(table, at), name, ones, own_ns)])

    return in_turn(of_block, blocks(len(rows)))


def site_syncs(process: ProcessView) -> Array:
    """Return how many of the selected synchronizations each frame made."""
    calls, counts = process.calls, np.zeros(len(process.stacks), np.int64)
    waits = process.templates_where("host_calls", "name", lambda name: call_kind(name) == "sync")

    def of_block(block: slice) -> Array:
        at = np.flatnonzero(waits.take(calls.template[block])) + block.start
        return process.frames_of("host_calls", at[process.selected_mask("host_calls")[at]])

    for frames in in_turn(of_block, blocks(len(calls))) if waits.any() else ():
        np.add.at(counts, frames, 1)
    return counts
