"""One device's work in the judged steps, in order of start, with what each piece costs a step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpufl.engine import intervals
from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.work import WorkNames
from gpufl.model.arrays import Array, expand_ranges, split
from gpufl.model.blocks import rows_where
from gpufl.model.names.roles import Role, kind_of

# Steps are alike, so a few of them tell as much as all. Work without steps is cut into stretches.
_ENOUGH_KERNELS = 30_000
_MOST_KERNELS = 120_000
_STRETCHES = 60
_MOST_NAMES = 2000  # A name takes a tenth of a millisecond to classify.
# A longer gap before a kernel is not the time that the host took to launch it.
_LONGEST_LAUNCH_NS = 50_000
_SHORTEST_PAUSE_NS = 1_000_000
_BESIDE_KERNELS = (Role.TRANSFER, Role.COMMUNICATION)


@dataclass(eq=False)
class Sample:
    """Each array has an entry for each kernel, copy or fill. Sums of the times are those of a step.

    Uploads and collectives come last. Where nothing repeats, the whole selection is one step.
    """

    device: int
    step_ns: float
    weight: float  # How many of a step's launches each row stands for.
    names: list[str]
    name: Array  # An index into `names`, or 0 for a name that was left out.
    role: Array
    precision: Array
    frame: Array
    call: Array  # The row of the launch call, or -1.
    kernel_row: Array  # Its row of `kernels`, or -1 for a copy or a fill.
    gpu_ns: Array  # Work that overlaps divides the time.
    launch_ns: Array  # How long the GPU waited for the launch.


def samples(process: ProcessView) -> Iterator[Sample]:
    """Yield a sample for each device on which selected work finished."""
    rows, weight, step_ns = _choose(process)
    names = WorkNames(process.whole)
    parts = []
    for table, at in rows.items():
        own = process.rows[table]
        start, end = own.times(at)
        start, end = process.clipped(start + process.waits(table, at)), process.clipped(end)
        code = names.codes(process, table).take(own.template[at])
        origin = process.frames_of(table, at), process.call_of[table][at]
        kernel_row = at if table == "kernels" else np.full(len(at), -1)
        parts.append((own.values("device", at), start, end, code, *origin, kernel_row))
    devices, starts, ends, codes, *origins = map(np.concatenate, zip(*parts, strict=True))
    for device, at in split(devices):
        at = at[np.argsort(starts[at], kind="stable")]
        start, end = starts[at], ends[at]
        own_names, name = _main_names(names, codes[at], end - start)
        role, precision = np.array([kind_of(each) for each in own_names], np.int8).take(name, 0).T
        gaps = np.append(0, start[1:] - np.maximum.accumulate(end)[:-1]).clip(0)
        working_ns = intervals.covered(start, end) + gaps[gaps < _SHORTEST_PAUSE_NS].sum()
        # After a transfer the host has mostly waited, and that gap is not the launch's doing.
        gaps[1:][role[:-1] == Role.TRANSFER] = 0
        gpu_ns = _divided(start, end, ~np.isin(role, _BESIDE_KERNELS))
        times = weight * gpu_ns, weight * gaps.clip(max=_LONGEST_LAUNCH_NS)
        whole_ns = step_ns or weight * working_ns
        # Uploads and collectives begin amid other work, and must not break its sequences.
        is_aside = np.array([each == "memcpy HtoD" for each in own_names]).take(name)
        order = np.argsort(is_aside | (role == Role.COMMUNICATION), kind="stable")
        columns = name, role, precision, *(each[at] for each in origins), *times
        yield Sample(device, whole_ns, weight, own_names, *(each[order] for each in columns))


def _main_names(names: WorkNames, codes: Array, lengths: Array) -> tuple[list[str], Array]:
    """Return the names with the most time after an empty one for the rest, and each row's index."""
    used, name = np.unique(codes, return_inverse=True)
    kept = np.argsort(-np.bincount(name, lengths), kind="stable")[:_MOST_NAMES]
    number = np.zeros(len(used), np.int64)
    number[kept] = np.arange(1, len(kept) + 1)
    return ["", *(names[code] for code in used[kept].tolist())], number.take(name)


def _choose(process: ProcessView) -> tuple[dict[str, Array], float, float | None]:
    """Return the rows of each table, the weight of a row, and the mean step if there are steps."""
    weight, step_ns, numbers = 1.0, None, None
    if judged := process.judged:
        numbers = np.flatnonzero(judged.sample)
        wanted = len(numbers) * _ENOUGH_KERNELS // max(judged.steps.launches[numbers].sum(), 1)
        # The middles of equal parts keep the mean of work that grows from step to step.
        parts = int(np.clip(wanted, 1, len(numbers)))
        numbers = numbers[(2 * np.arange(parts) + 1) * len(numbers) // (2 * parts)]
        weight, step_ns = 1 / len(numbers), float(judged.steps.durations[numbers].mean())

    def is_chosen(table: str, block: slice) -> Array:
        mask: Array = process.selected_mask(table)[block] & (
            process.rows[table].duration[block] > 0
        )
        return mask if numbers is None else mask & np.isin(process.steps_of(table, block), numbers)

    rows = {t: rows_where(partial(is_chosen, t), len(process.rows[t])) for t in WORK_TABLES}
    if (kernels := len(rows["kernels"])) > _MOST_KERNELS:
        return _stretches(process, rows), weight * kernels / _MOST_KERNELS, step_ns
    return rows, weight, step_ns


def _stretches(process: ProcessView, rows: dict[str, Array]) -> dict[str, Array]:
    """Return evenly spaced runs of the kernels, and the other work that began during them."""
    length, kernels = _MOST_KERNELS // _STRETCHES, rows["kernels"]
    first = np.linspace(0, len(kernels) - length, _STRETCHES).astype(np.int64)
    kernels = kernels[expand_ranges(first, first + length)]
    start = process.rows["kernels"].start[kernels].reshape(_STRETCHES, length)
    periods = intervals.union(start.min(axis=1), start.max(axis=1))

    def during(table: str) -> Array:
        at, starts = rows[table], process.rows[table].start
        return at[rows_where(lambda b: intervals.containing(starts[at[b]], *periods) >= 0, len(at))]

    return {table: kernels if table == "kernels" else during(table) for table in rows}


def _divided(start: Array, end: Array, computes: Array) -> Array:
    """Divide each instant among the work that runs in it.

    A transfer or a collective gets only the instants in which no other kind of work runs.
    """
    edges, place = np.unique(np.append(start, end), return_inverse=True)
    first, last = place.reshape(2, -1)

    def running(mask: Array) -> Array:
        begun, ended = (np.bincount(each[mask], minlength=len(edges)) for each in (first, last))
        return np.cumsum(begun - ended)[:-1]

    def time_of(lengths: Array, counts: Array) -> Array:
        passed = np.append(0, np.cumsum(lengths / counts.clip(1)))
        spent: Array = passed[last] - passed[first]
        return spent

    lengths, computing = np.diff(edges), running(computes)
    exposed = time_of(lengths * (computing == 0), running(~computes))
    return np.where(computes, time_of(lengths, computing), exposed)
