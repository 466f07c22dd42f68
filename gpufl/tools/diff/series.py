"""The launches of each kernel in one capture, and their partners in another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpufl.engine.arrow_columns import process_rows, texts, values
from gpufl.engine.selection import SelectedCapture, ranks_of
from gpufl.model.arrays import Array, group, runs

# Fewer launches than this cannot tell an outlier from the rule.
REPEATED = 3
# Launches whose lengths are within this ratio are alike.
ALIKE = 1.25
# One launch in six may be an outlier. More than 16 equal ones are a change that chance cannot make.
_LAUNCHES_PER_OUTLIER = 6
_MOST_OUTLIERS = 16
# A length recurs if so many other launches are within this ratio of it.
_RECURRENCES = {1: 1.03, 2: ALIKE}
_SHAPE = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Series:
    """Launches in the order in which each process ran them."""

    kinds: Array  # equal for one shape, rank and device, in any capture
    measured_ns: Array  # own times, so that a kernel is not blamed for the one that it waits for
    warm_ns: Array  # with the first launch of each kind cut to its ceiling
    ceiling_ns: Array  # the longest launch of the same kind that cannot be an outlier
    waited_ns: int = 0  # what all the launches' durations have beyond `measured_ns`

    def __len__(self) -> int:
        return len(self.kinds)


def series_by_name(view: SelectedCapture) -> dict[str, Series]:
    # A launch at the edge of a selected period counts whole: cut short, it would look fast.
    table = view.whole.table("kernels")
    starts, names = values(table, "start_ns"), values(table, "name")
    lengths = values(table, "end_ns") - starts
    rows = np.flatnonzero(view.kept("kernels") & (starts != 0) & (lengths >= 0))
    rows = rows[np.argsort(starts[rows], kind="stable")]
    places = _places(view, table)
    for key in (places, names):
        rows = rows[np.argsort(_narrow(key[rows]), kind="stable")]

    kinds = places.astype(np.uint64)
    for column in _SHAPE:
        kinds *= _MIXER
        kinds += values(table, column).astype(np.uint64)
    kinds, names, lengths = kinds[rows], names[rows], lengths[rows]
    known, waits, found = texts(table, "name"), _waits(view)[rows], {}
    for part in runs(names):
        series = found[known[names[part.start]]] = settle(kinds[part], lengths[part] - waits[part])
        series.waited_ns = int(waits[part].sum())
    return found


def _waits(view: SelectedCapture) -> Array:
    """Return the wait of each row of the whole capture's kernels, for the selected ranks."""
    waits = np.zeros(view.whole.table("kernels").num_rows, np.int64)
    for process in view.each_process():
        if process.stream_waits is not None:
            waits[process_rows(view.whole, "kernels")[process.index]] = process.stream_waits
    return waits


def _narrow(key: Array) -> Array:
    """numpy sorts 16 bits by radix."""
    return key.astype(np.uint16) if key.max(initial=0) < 2**16 else key


def _places(view: SelectedCapture, table: pa.Table) -> Array:
    """Numbers each row's process and device by rank, since pids and ordinals vary between runs."""
    processes, devices = values(table, "process"), values(table, "device")
    numbers, first = group(processes, devices)
    ranks = np.array([-1 if rank is None else rank for rank in ranks_of(view)])
    order = np.lexsort((devices[first], processes[first], ranks[processes[first]]))
    places: Array = np.argsort(order).astype(np.int32)[numbers]
    return places


def settle(kinds: Array, measured_ns: Array) -> Series:
    order, firsts, sizes = _by_kind(kinds)
    repeated = sizes >= REPEATED
    cold = order[firsts[repeated]]
    warm = measured_ns.astype(np.float64)
    warm[cold] = 0  # so that it does not take an outlier's place

    # Adding a step per kind lets one sort order each kind's lengths.
    steps = np.repeat(np.arange(len(sizes)) * (measured_ns.max() + 1.0), sizes)
    ascending = np.sort(warm[order] + steps) - steps
    outliers = np.minimum(-(-sizes // _LAUNCHES_PER_OUTLIER), _MOST_OUTLIERS) * repeated
    usual = ascending[firsts + sizes - 1 - outliers]

    # A length that recurs is the program's own, however rare.
    ascending = np.sort(measured_ns[order] + steps) - steps
    turns = np.arange(len(order)) - np.repeat(firsts, sizes)
    recurs = np.zeros(len(order), np.bool_)
    for others, ratio in _RECURRENCES.items():
        recurs |= (turns >= others) & (ascending <= ratio * np.roll(ascending, others))
    recurring = np.maximum.reduceat(ascending * recurs, firsts)

    ceiling = np.empty_like(warm)
    ceiling[order] = np.repeat(np.maximum(usual, recurring), sizes)
    warm[cold] = np.minimum(measured_ns[cold], ceiling[cold])
    return Series(kinds, measured_ns, warm, ceiling)


def _by_kind(kinds: Array) -> tuple[Array, Array, Array]:
    """An order that brings each kind together, and where each begins in it, and its size."""
    numbers = group(kinds)[0]
    sizes = np.bincount(numbers)
    return np.argsort(_narrow(numbers), kind="stable"), np.cumsum(sizes) - sizes, sizes


def partners(one: Series, other: Series) -> tuple[Array, Array]:
    """Pairs the nth launch of a kind with the nth of that kind, and then what is left, in order."""
    if np.array_equal(one.kinds, other.kinds):
        return np.arange(len(one)), np.arange(len(other))
    sides = [_by_kind(series.kinds) for series in (one, other)]
    labels = [each.kinds[side[0][side[1]]] for each, side in zip((one, other), sides, strict=True)]
    _, *common = np.intersect1d(labels[0], labels[1], assume_unique=True, return_indices=True)
    counts = np.minimum(sides[0][2][common[0]], sides[1][2][common[1]])
    turns = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    paired = []
    for (order, firsts, _), kinds in zip(sides, common, strict=True):
        alike = order[np.repeat(firsts[kinds], counts) + turns]
        left = np.ones(len(order), np.bool_)
        left[alike] = False
        paired.append(np.concatenate([alike, np.flatnonzero(left)])[: min(len(one), len(other))])
    in_order = np.argsort(paired[0])
    return paired[0][in_order], paired[1][in_order]
