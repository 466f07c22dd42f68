"""Keeps the time of each kernel's launches, and the steady step that each belongs to.

A long run's launches are kept on the disk, and are read back for one kernel at a time.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_blocks
from gpufl.engine.steps.types import NO_STEP
from gpufl.model.arrays import Array, group, narrowed, run_starts, split
from gpufl.model.blocks import blocks, joined
from gpufl.model.columns import LAUNCH_SHAPE
from gpufl.model.disk_arrays import long_zeros
from gpufl.tools.diff.timelines import COUNTERS_NS, COUNTERS_SHARE, Timeline

_SORTED_TOGETHER = 1 << 20


class Series(NamedTuple):
    """Each array has an entry for each launch, and may be on the disk."""

    own_ns: Array  # With own times, a kernel is not blamed for one that it waits for.
    step: Array  # The index of each one's step, or NO_STEP unless that is steady.


@dataclass
class Launches:
    """The finished launches of one kernel in one run, by rank and then in order of time."""

    stored: Series  # All kernels of the run share this.
    spans: Array  # Each row says where some of this kernel's launches begin and stop in it.
    count: int
    total_ns: float
    in_steady_steps: int
    waited_ns: int = 0  # The launches' durations add up to this much more than their own times.
    slack_ns: int = 0  # Those that the counters measured may be off by this much in all.
    shapes: frozenset[int] = frozenset()  # Each grid and block has the same hash in any run.

    def __len__(self) -> int:
        return self.count

    @classmethod
    def of(cls, series: Series) -> Launches:
        count, steady = len(series.step), int(np.count_nonzero(series.step != NO_STEP))
        return cls(series, np.array([[0, count]]), count, float(series.own_ns.sum()), steady)

    @property
    def first_ns(self) -> float:
        return float(self.stored.own_ns[self.spans[0, 0]])

    def read(self) -> Series:
        spans = [slice(*pair) for pair in self.spans.tolist()]
        columns = (
            joined((each[at] for at in spans), self.count, each.dtype) for each in self.stored
        )
        return Series(*columns)


@dataclass
class Notes:
    """What Launches has beside its series, by the code of each kernel's name."""

    waited_ns: Counter[int] = field(default_factory=Counter)
    slack_ns: Counter[int] = field(default_factory=Counter)
    shapes: set[tuple[int, int]] = field(default_factory=set)


class Part(NamedTuple):
    """Some launches of one process, in order of time."""

    name: Array
    own_ns: Array
    step: Array
    notes: Notes


def gather(parts: Iterable[Part], most: int) -> dict[int, Launches]:
    """Return the launches by the code of their name. The parts have `most` launches or fewer."""
    stored = Series(long_zeros(most, np.int64), long_zeros(most, np.int32))
    notes, done, spans = Notes(), 0, [np.empty((5, 0), np.int64)]
    for name, own_ns, step in _in_batches(parts, notes):
        order = np.argsort(narrowed(name), kind="stable")
        name, own_ns, step = (each.take(order) for each in (name, own_ns, step))
        at, first = slice(done, done + len(name)), run_starts(name)
        stored.own_ns[at], stored.step[at], done = own_ns, step, at.stop
        totals = (np.add.reduceat(e, first, dtype=np.int64) for e in (own_ns, step != NO_STEP))
        edges = np.append(first, len(name)) + at.start
        spans.append(np.array([name[first], edges[:-1], edges[1:], *totals]))
    shapes = defaultdict(set)
    for code, shape in notes.shapes:
        shapes[code].add(shape)
    table, found = np.concatenate(spans, axis=1).T, {}
    for code, rows in split(table[:, 0]):
        _, firsts, stops, total_ns, steady = table[rows].sum(axis=0).tolist()
        more = notes.waited_ns[code], notes.slack_ns[code], frozenset(shapes[code])
        found[code] = Launches(
            stored, table[rows, 1:3], stops - firsts, float(total_ns), steady, *more
        )
    return found


def _in_batches(parts: Iterable[Part], notes: Notes) -> Iterator[list[Array]]:
    """Yield the arrays of several parts at a time, and add up their notes."""
    held, count = [], 0
    for part in parts:
        notes.waited_ns.update(part.notes.waited_ns)
        notes.slack_ns.update(part.notes.slack_ns)
        notes.shapes |= part.notes.shapes
        held.append(part[:3])
        if (count := count + len(part.name)) >= _SORTED_TOGETHER:
            batch, held, count = list(map(np.concatenate, zip(*held, strict=True))), [], 0
            yield batch
    if count:
        yield list(map(np.concatenate, zip(*held, strict=True)))


def read_launches(process: ProcessView, timeline: Timeline | None) -> Iterator[Part]:
    """Yield the selected launches, a block at a time."""
    rows, names = process.rows["kernels"], process.codes("kernels", "symbol")
    shape = list(map(rows.shared, LAUNCH_SHAPE))
    kinds, firsts = group(names, *shape)
    shapes = defaultdict(set)
    for name, *extents in zip(*(each[firsts].tolist() for each in (names, *shape)), strict=True):
        shapes[name].add((name, hash(tuple(extents))))
    # A launch at the edge of a selected period counts whole, since cut short it would look fast.
    is_selected, steps_of = process.selected_mask("kernels"), _steady_steps(process, timeline)

    def starts(block: slice) -> tuple[Array, Array]:
        start = rows.start[block]
        at = np.flatnonzero((start != 0) & (rows.duration[block] >= 0) & is_selected[block])
        return start[at], at + block.start

    traced = _TracedTimes(process, kinds, (starts(block)[1] for block in blocks(len(rows))))
    for _, at in sorted_blocks(starts, blocks(len(rows)), len(rows)):
        notes = Notes()
        templates, (own_ns, late, waits) = rows.template[at], _own_times(process, at)
        name = names.take(templates)
        for code, own in split(name[late]):
            notes.waited_ns[code] = int(waits[own].sum())
        for code in name[traced.replace(own_ns, templates)].tolist():
            notes.slack_ns[code] += COUNTERS_NS
        is_used = np.zeros(len(names), np.bool_)
        is_used[templates] = True
        for code in shapes.keys() & set(names[is_used].tolist()):
            notes.shapes |= shapes.pop(code)
        yield Part(name, own_ns, steps_of(at), notes)


def _own_times(process: ProcessView, at: Array) -> tuple[Array, Array, Array]:
    """Return these kernels' whole own times, the indices of those that waited, and their waits."""
    own_ns = process.rows["kernels"].duration[at].astype(np.int64)
    late, waits = process.nonzero_waits("kernels", at, whole=True)
    own_ns[late] -= waits
    return own_ns, late, waits


def _steady_steps(process: ProcessView, timeline: Timeline | None) -> Callable[[Array], Array]:
    if not (timeline and timeline.loop and (steps := timeline.steps)):
        return lambda at: np.full(len(at), NO_STEP, np.int32)
    # The last entry is for the work of no step.
    index = np.append(np.where(timeline.loop.steady, np.arange(len(steps)), NO_STEP), NO_STEP)
    index = index.astype(np.int32)
    return lambda at: index.take(steps.of_work(process.rows["kernels"], at))


class _TracedTimes:
    """The distinct times of the traced launches, for each name and shape that was also measured.

    A measured kernel runs alone and on an idle GPU, which is no change in the program.
    """

    def __init__(self, process: ProcessView, kinds: Array, chosen: Iterable[Array]) -> None:
        rows = process.rows["kernels"]
        self._kinds, self._was_measured = kinds, rows.shared("measured") != 0
        # The first time is like no launch's, and stands in where all were measured.
        self._times = defaultdict[int, Array](lambda: np.array([-2 * COUNTERS_NS]))
        is_wanted = np.isin(kinds, kinds[self._was_measured]) & ~self._was_measured
        for some in chosen if is_wanted.any() else ():
            at = some[is_wanted.take(rows.template[some])]
            own_ns = _own_times(process, at)[0]
            for kind, own in split(kinds.take(rows.template[at])):
                self._times[kind] = np.union1d(self._times[kind], own_ns[own])

    def replace(self, own_ns: Array, templates: Array) -> list[int]:
        """Give each measured launch the time of the likest traced one. Return those with none."""
        left = []
        for at in np.flatnonzero(self._was_measured.take(templates)).tolist():
            times = self._times[int(self._kinds[templates[at]])]
            nearest = times[np.abs(times - own_ns[at]).argmin()]
            if abs(nearest - own_ns[at]) <= COUNTERS_SHARE * nearest + COUNTERS_NS:
                own_ns[at] = nearest
            else:
                left.append(at)
        return left
