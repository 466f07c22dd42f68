"""Each kernel's launches, times, launch shapes and occupancy, from the kernel pass."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import repeat
from operator import add
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import TemplateTotals, template_totals
from gpufl.engine.value_counts import Source, ValueCounts, count_values
from gpufl.model.arrays import Array
from gpufl.model.names.families import is_whole_replay
from gpufl.model.names.short_names import cut
from gpufl.model.process import Device
from gpufl.model.summary import Core, Kernel, Occupancy, Shape, Variant
from gpufl.model.table import (
    COMPACT,
    DECIMAL,
    DURATION,
    LIST,
    NUMBER,
    SHARE,
    TEXT,
    Cell,
    Column,
    Kind,
    Place,
    Table,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, ratio
from gpufl.model.workers import Mergeable
from gpufl.sections.kernels.builds import builds_table, rows_by_build
from gpufl.sections.kernels.entries import KernelEntries, leading_stalls
from gpufl.sections.kernels.trials import Trials, find_trials
from gpufl.sections.kernels.variants import SHAPE_COLUMNS, ShapeValues, add_variant
from gpufl.sections.section import Context, Report, Scope, Section

_WARP = 32
_REGISTER_UNIT = 256  # A warp's registers are rounded up to a multiple of this.
_SUBPARTITIONS = 4  # Each has a quarter of an SM's registers, and a warp cannot straddle two.
# A block's shared memory is rounded up to a multiple of this, by major compute capability.
_SHARED_BYTES_UNIT = {"7": 256, "8": 128, "9": 128, "10": 128, "11": 128, "12": 128}


class DeviceLimits(NamedTuple):
    compute_capability: str
    max_threads_per_sm: int
    max_blocks_per_sm: int
    registers_per_sm: int
    shared_bytes_per_sm: int
    reserved_shared_bytes_per_block: int

    @classmethod
    def of(cls, device: Device) -> DeviceLimits | None:
        """Return None if the capture lacks any of the limits."""
        values = [device.get(name) for name in cls._fields]
        return None if None in values else cls._make(values)


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit


def occupancy(shape: Shape, device: DeviceLimits) -> Occupancy | None:
    """Return how many of an SM's warp slots a launch shape can fill.

    That is None for an unknown architecture or shape, or a launch that could not have run. It
    assumes the largest shared memory carve-out, as NVIDIA's calculator does by default.
    """
    given = shape["registers"], shape["shared_bytes"]
    needs = [each for each in given if each is not None and each >= 0]
    sides = [each for each in shape["block"] if each and each > 0]
    unit = _SHARED_BYTES_UNIT.get(device.compute_capability.partition(".")[0])
    if unit is None or len(needs) < 2 or len(sides) < 3:
        return None
    registers, shared = needs
    warps = _rounded_up(math.prod(sides), _WARP) // _WARP
    slots = device.max_threads_per_sm // _WARP
    # If limits tie, the first is named, since easing a later one would change nothing.
    blocks = {"warps": slots // warps, "blocks": device.max_blocks_per_sm}
    if per_warp := _rounded_up(registers * _WARP, _REGISTER_UNIT):
        fitting = device.registers_per_sm // _SUBPARTITIONS // per_warp * _SUBPARTITIONS
        blocks["registers"] = fitting // warps
    if shared := _rounded_up(shared + device.reserved_shared_bytes_per_block, unit):
        blocks["shared_memory"] = device.shared_bytes_per_sm // shared
    limiter = min(blocks, key=blocks.__getitem__)
    if not blocks[limiter]:
        return None
    return {
        "theoretical": blocks[limiter] * warps / slots,
        "limiter": limiter,
        "blocks_per_sm": blocks[limiter],
    }


# The index of the kernel's name, its launch shape, its code, and the limits of its device.
_Key = tuple[int, ShapeValues, int, DeviceLimits | None]


class _Launches(NamedTuple):
    launches: int
    total_ns: int | None  # None if none of the launches finished.
    own_ns: int | None
    local_bytes: int | None
    trials: int | None
    tuned: bool
    settled_ns: int


class ShapeTotals:
    """Each kernel's launches and time, summed by launch shape and by build."""

    def __init__(self) -> None:
        self._totals: dict[_Key, _Launches] = {}

    def add(self, process: ProcessView, totals: TemplateTotals, trials: Trials) -> None:
        rows, used = process.rows["kernels"], np.flatnonzero(totals.counts)
        limits = {each["device"]: DeviceLimits.of(each) for each in process.file.metadata.devices}
        keys = zip(
            process.codes("kernels", "symbol")[used].tolist(),
            zip(*(rows.listed(name, used) for name in SHAPE_COLUMNS), strict=True),
            rows.shared("code_id")[used].tolist(),
            map(limits.get, rows.shared("device")[used].tolist()),
            strict=True,
        )
        sums = np.array([totals.sums[used], totals.own_sums[used]], object)
        times, own = np.where(totals.timed[used] > 0, sums, np.array(None)).tolist()
        counts, local = totals.counts[used].tolist(), rows.listed("local_bytes_per_thread", used)
        tried = repeat(None) if trials.launches is None else trials.launches[used].tolist()
        tuned, settled = trials.tuned[used].tolist(), trials.settled_ns[used].tolist()
        launches = map(_Launches, counts, times, own, local, tried, tuned, settled)
        self._include(zip(keys, launches, strict=True))

    def merge(self, later: ShapeTotals) -> None:
        self._include(later._totals.items())

    def _include(self, more: Iterable[tuple[_Key, _Launches]]) -> None:
        for key, new in more:
            old = self._totals.get(key)
            self._totals[key] = _plus(old, new) if old else new

    def add_to(self, kernels: KernelEntries, names: Sequence[str]) -> None:
        """Give each kernel its totals, its heaviest shape, and its variants."""

        def heaviest_first(key: _Key) -> tuple[float, ...]:
            own_ns = self._totals[key].own_ns
            values = (None if own_ns is None else -own_ns, *key[1], key[2])
            return tuple(np.inf if value is None else value for value in values)

        keys: dict[str, dict[ShapeValues, list[_Key]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(self._totals, key=heaviest_first):
            keys[names[key[0]]][key[1]].append(key)

        for name, by_shape in keys.items():
            kernel = kernels[name]
            totals = {values: self._sum_of(same) for values, same in by_shape.items()}
            whole = _sum(list(totals.values()))
            _set_times(kernel, whole)
            kernel["tuned"] = whole.tuned
            if is_whole_replay(name):
                continue  # It has no shape.
            main = by_shape[max(totals, key=lambda values: totals[values].own_ns or 0)][0]
            kernel["shape"], kernel["occupancy"] = self._shape_and_occupancy(main)
            self._add_variants(
                kernel, [own for same in by_shape.values() for own in _by_code(same)]
            )

    def _add_variants(self, kernel: Kernel, variants: Sequence[Sequence[_Key]]) -> None:
        """Add them with the most time first, of the time that followed any autotuning."""
        pairs = [(keys, self._sum_of(keys)) for keys in variants]
        pairs.sort(key=lambda pair: (-pair[1].settled_ns, -(pair[1].own_ns or 0)))
        for keys, totals in pairs:
            variant, values = add_variant(kernel), keys[0][1]
            variant["grid"], variant["block"] = list(values[:3]), list(values[3:6])
            variant["registers"] = values[6]
            variant["static_shared_bytes"], variant["dynamic_shared_bytes"] = values[7:9]
            variant["shared_bytes"] = _shared_bytes(values)
            variant["code_id"] = max(key[2] for key in keys) or None
            variant["in_use"] = totals.settled_ns > 0 or not totals.own_ns
            _set_times(variant, totals)
            if len(pairs) > 1:
                variant["occupancy"] = self._shape_and_occupancy(keys[0])[1]

    def _sum_of(self, keys: Iterable[_Key]) -> _Launches:
        return _sum([self._totals[key] for key in keys])

    def _shape_and_occupancy(self, key: _Key) -> tuple[Shape, Occupancy | None]:
        shape, limits = shape_of(key[1], self._totals[key].local_bytes), key[3]
        return shape, occupancy(shape, limits) if limits else None


def _by_code(keys: Sequence[_Key]) -> Iterable[Sequence[_Key]]:
    """Divide the keys of one shape. If only one build has that shape, unknown code is that one."""
    builds: dict[int, list[_Key]] = defaultdict(list)
    for key in keys:
        builds[key[2]].append(key)
    return builds.values() if len(builds.keys() - {0}) > 1 else [keys]


def _sum(parts: Sequence[_Launches]) -> _Launches:
    return reduce(_plus, parts)


def _plus(one: _Launches, other: _Launches) -> _Launches:
    return _Launches(
        one.launches + other.launches,
        _known(add, one.total_ns, other.total_ns),
        _known(add, one.own_ns, other.own_ns),
        _known(max, one.local_bytes, other.local_bytes),
        _known(add, one.trials, other.trials),
        one.tuned or other.tuned,
        one.settled_ns + other.settled_ns,
    )


def _known(combine: Callable[[int, int], int], one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else combine(one, other)


def _shared_bytes(values: ShapeValues) -> int | None:
    static, dynamic, both = values[7:]
    return both if static is None or dynamic is None else static + dynamic


def shape_of(values: ShapeValues, local_bytes: int | None) -> Shape:
    return {
        "grid": list(values[:3]),
        "block": list(values[3:6]),
        "registers": values[6],
        "static_shared_bytes": values[7],
        "dynamic_shared_bytes": values[8],
        "shared_bytes": _shared_bytes(values),
        "local_bytes_per_thread": local_bytes,
    }


def _set_times(entry: Kernel | Variant, totals: _Launches) -> None:
    entry["launches"], entry["total_ns"], entry["own_ns"] = totals[:3]
    entry["trial_launches"] = totals.trials


_QUANTILES = (0.5, 0.95)


class DurationCounts(Mergeable):
    """Counts how often each duration and own time occurred, which gives exact quantiles.

    A launch counts whole, even where a filter cuts it.
    """

    def __init__(self) -> None:
        # Most launches wait for no earlier kernel, so that their own time is their duration.
        # Those are counted once, for both.
        self._of_both, self._durations, self._own = ValueCounts(), ValueCounts(), ValueCounts()

    def add(self, process: ProcessView) -> None:
        rows, kept = process.rows["kernels"], process.selected_mask("kernels")
        waits = process.stream_waits

        def count(source: Source) -> ValueCounts:
            by_template = count_values(source, len(rows), rows.template_count)
            return by_template.regrouped(process.codes("kernels", "symbol"))

        def without_wait(block: slice) -> tuple[Array, Array]:
            template, duration = rows.template[block], rows.duration[block]
            usable = (rows.start[block] > 0) & (duration >= 0)
            if process.is_filtered:
                usable &= kept[block]
            if waits is not None:
                usable &= waits[block] == 0
            return (template, duration) if usable.all() else (template[usable], duration[usable])

        def with_wait(block: slice, own: bool) -> tuple[Array, Array]:
            at = process.selected_rows("kernels", block)
            late, waited = process.nonzero_waits("kernels", at, whole=True)
            return rows.template[at][late], rows.duration[at][late] - own * waited

        self._of_both.merge(count(without_wait))
        if waits is not None:
            self._durations.merge(count(partial(with_wait, own=False)))
            self._own.merge(count(partial(with_wait, own=True)))

    def add_to(self, kernels: KernelEntries, names: Sequence[str]) -> None:
        count = len(names)
        sizes, columns = self._of_both.sizes(count), self._of_both.quantiles(count, _QUANTILES) * 2
        if (waiting := self._own.sizes(count)).any():
            sizes, columns = sizes + waiting, []
            for counts in (self._durations, self._own):
                counts.merge(self._of_both)
                columns += counts.quantiles(count, _QUANTILES)
        for code in np.flatnonzero(sizes).tolist():
            kernel, values = kernels[names[code]], [int(column[code]) for column in columns]
            kernel["median_ns"], kernel["p95_ns"] = values[:2]
            kernel["own_median_ns"], kernel["own_p95_ns"] = values[2:]


# Waits below this share of the kernels' own time go unmentioned, because neighbours in any stream
# can overlap by a tick of the timer.
NOTICEABLE_WAIT = 0.01
WAITING = "waiting for an earlier kernel of the same stream (dependent launch)"

_FAMILIES_SHOWN = 5
_SHORT_LIMITERS = {"registers": "regs", "shared_memory": "smem"}


def kernel_table(report: Report[Core], shown: Sequence[Kernel], left_out: int) -> Table:
    kernels = report.summary["kernels"]
    whole, families = kernel_ns(kernels), by_family(kernels)
    rows = [(kernel["name"], *row) for kernel in shown for row in rows_by_build(kernel)]
    parts = [part for _, _, part in rows]
    threads = (ratio(k["thread_inst_executed"], k["inst_executed"]) for k in parts)
    columns = [
        report.name_column("Kernel", [name for name, _, _ in rows]),
        Column("Build", LIST, (label for _, label, _ in rows)),
        Column("Launches", NUMBER, (k["launches"] for k in parts)),
        Column("Time", DURATION, (k["own_ns"] for k in parts)),
        Column("Share", SHARE, (ratio(k["own_ns"], whole) for k in parts)),
        Column("Median", DURATION, (k["own_median_ns"] for k in parts), optional=True),
        Column("p95", DURATION, (k["own_p95_ns"] for k in parts), optional=True),
        Column("Occupancy", _OCCUPANCY, (k["occupancy"] for k in parts), optional=True),
        Column("Samples", NUMBER, (k["samples"] for k in parts), repeated=True),
        Column("Leading stall", TEXT, (leading_stalls(k, most=1) for k in parts), repeated=True),
        Column("Instructions", COMPACT, (k["inst_executed"] for k in parts), repeated=True),
        Column("Threads/warp", DECIMAL, threads, repeated=True),
    ]
    total = time_in_words(kernels)
    return Table(
        f"Kernel time: {total}" if total else "Kernels",
        columns,
        left_out,
        lead=families and f"By name: {families}",
        notes=list(_waits(kernels)),
        place=Place.LEADING,
    )


def kernel_ns(kernels: Sequence[Kernel]) -> int:
    return sum(kernel["own_ns"] or 0 for kernel in kernels)


def time_in_words(kernels: Sequence[Kernel]) -> str | None:
    launches = sum(kernel["launches"] or 0 for kernel in kernels)
    return f"{duration(kernel_ns(kernels))} in {counted(launches, 'launch')}" if launches else None


def by_family(kernels: Sequence[Kernel]) -> str | None:
    """Return the largest families' shares of the time, if the names place most of it.

    A model spreads one cost, such as its matrix products, over many kernels.
    """
    times: Counter[str] = Counter()
    for kernel in kernels:
        if kernel["family"] and kernel["own_ns"]:
            times[kernel["family"]] += kernel["own_ns"]
    whole, launched = kernel_ns(kernels), sum(bool(kernel["launches"]) for kernel in kernels)
    if launched <= _FAMILIES_SHOWN or not 0 < whole < 2 * times.total():
        return None
    return ", ".join(f"{name} {ns / whole:.0%}" for name, ns in times.most_common(_FAMILIES_SHOWN))


def _occupancy_cell(occupancy: Occupancy) -> Cell:
    share = f"{occupancy['theoretical']:4.0%}"  # padded, so that the column's figures line up
    if occupancy["theoretical"] == 1:
        return Cell(share)
    limiter = occupancy["limiter"]
    short = _SHORT_LIMITERS.get(limiter, limiter)
    return Cell(f"{share} {limiter.replace('_', ' ')}", short=f"{share} {short}")


_OCCUPANCY = Kind("text", _occupancy_cell)


def _waits(kernels: Sequence[Kernel]) -> Iterator[str]:
    """Say why the kernels' times are less than their durations, if the difference shows."""
    waits = {k["short_name"]: k["total_ns"] - (k["own_ns"] or 0) for k in kernels if k["total_ns"]}
    if (waited_ns := sum(waits.values())) > max(NOTICEABLE_WAIT * kernel_ns(kernels), 0):
        most = cut(max(waits, key=waits.__getitem__), 60)
        yield f"Times leave out {duration(waited_ns)} of {WAITING}, most in {most}."


class Kernels(Section[Core]):
    scope = Scope.BOTH
    detailed, light = False, True

    def __init__(self) -> None:
        self._shapes, self._durations = ShapeTotals(), DurationCounts()
        # For each process: its launches, how many of them have times, their time and own time.
        self._by_process: dict[int, list[int]] = {}

    def add_process(self, context: Context, process: ProcessView) -> None:
        by_template = template_totals(process, "kernels")
        # Reading the stacks takes time. Without details, only the checks of other passes need them.
        by_stacks = context.details or len(context.measured) > 1
        trials = find_trials(process, by_template.own_sums, by_stacks)
        self._shapes.add(process, by_template, trials)
        self._by_process[process.index] = [int(column.sum()) for column in by_template]
        if context.details:
            self._durations.add(process)

    def summarize(self, context: Context, summary: Core) -> None:
        kernels, names = KernelEntries(summary), context.view.whole.names
        self._shapes.add_to(kernels, names)
        self._durations.add_to(kernels, names)
        for index, process in enumerate(summary["processes"]):
            launches, timed, total_ns, own_ns = self._by_process.get(index, (0, 0, 0, 0))
            if launches or context.covers(process, "kernel"):
                process["launches"] = launches
                if timed or not launches:
                    process["total_ns"], process["own_ns"] = total_ns, own_ns

    @staticmethod
    def tables(report: Report[Core]) -> Iterator[Table]:
        launched = [kernel for kernel in report.summary["kernels"] if kernel["launches"]]
        yield kernel_table(report, *report.first(launched))
        yield builds_table(report, report.summary["kernels"])
