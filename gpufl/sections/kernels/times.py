"""Each kernel's launches, times, launch shapes and occupancy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import TemplateTotals
from gpufl.engine.value_counts import Source, ValueCounts, count_values
from gpufl.model.arrays import Array
from gpufl.sections.kernels.occupancy import LIMITS, occupancy

_RESOURCES = ["registers", "static_shared_bytes", "dynamic_shared_bytes"]
_SHAPE_COLUMNS = [*(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"), *_RESOURCES]
SHAPE_KEYS = ("grid", "block", *_RESOURCES)
SPREAD_KEYS = ("median_ns", "p95_ns", "own_median_ns", "own_p95_ns")

Entry = dict[str, Any]
_Shape = tuple[int | None, ...]
# A name's code, a launch shape, and the limits of the device.
_Key = tuple[int, _Shape, tuple[tuple[str, Any], ...]]


class _Launches(NamedTuple):
    launches: int
    total_ns: int | None  # None if none of them finished
    own_ns: int | None
    local_bytes: int | None


class ShapeTotals:
    def __init__(self) -> None:
        self._totals: dict[_Key, _Launches] = {}

    def add(self, process: ProcessView, tally: TemplateTotals) -> None:
        rows, used = process.rows["kernels"], np.flatnonzero(tally.counts)
        limits = {
            note["device"]: tuple((key, note.get(key)) for key in LIMITS if key in note)
            for note in process.file.metadata.devices
        }
        keys = zip(
            process.codes("kernels", "symbol")[used].tolist(),
            zip(*(rows.listed(name, used) for name in _SHAPE_COLUMNS), strict=True),
            (limits.get(device, ()) for device in rows.shared("device")[used].tolist()),
            strict=True,
        )
        sums = np.array([tally.sums[used], tally.own_sums[used]], object)
        times, own = np.where(tally.timed[used] > 0, sums, np.array(None)).tolist()
        counts, local = tally.counts[used].tolist(), rows.listed("local_bytes_per_thread", used)
        self._include(zip(keys, map(_Launches, counts, times, own, local), strict=True))

    def merge(self, other: ShapeTotals) -> None:
        self._include(other._totals.items())

    def _include(self, more: Iterable[tuple[_Key, _Launches]]) -> None:
        for key, new in more:
            old = self._totals.get(key)
            self._totals[key] = _together([old, new]) if old else new

    def by_name(self, names: Sequence[str]) -> tuple[dict[str, Entry], dict[str, list[Entry]]]:
        """Each kernel's measures; and its launches and time in each shape, by own time."""

        def order(key: _Key) -> tuple[float, ...]:
            own_ns = self._totals[key].own_ns
            values = (None if own_ns is None else -own_ns, *key[1])
            return tuple(np.inf if value is None else value for value in values)

        keys: dict[str, dict[_Shape, list[_Key]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(self._totals, key=order):
            keys[names[key[0]]][key[1]].append(key)

        measures, shapes = {}, {}
        for name, by_shape in keys.items():
            totals = {
                shape: _together([self._totals[key] for key in same])
                for shape, same in by_shape.items()
            }
            ranked = sorted(totals, key=lambda shape: -(totals[shape].own_ns or 0))
            shapes[name] = [_spelled(shape) | _entry(totals[shape]) for shape in ranked]
            main = by_shape[ranked[0]][0]
            shape = _spelled(main[1]) | {"local_bytes_per_thread": self._totals[main].local_bytes}
            measures[name] = {
                **_entry(_together(list(totals.values()))),
                "shape": shape,
                "occupancy": occupancy(shape, dict(main[2])),
            }
        return measures, shapes


def _together(parts: Sequence[_Launches]) -> _Launches:
    launches, total_ns, own_ns, local = parts[0]
    for more, more_ns, more_own_ns, more_local in parts[1:]:
        launches += more
        if more_ns is not None and more_own_ns is not None:
            total_ns, own_ns = more_ns + (total_ns or 0), more_own_ns + (own_ns or 0)
        if local is None or (more_local is not None and more_local > local):
            local = more_local
    return _Launches(launches, total_ns, own_ns, local)


def _spelled(shape: _Shape) -> Entry:
    return dict(zip(SHAPE_KEYS, (list(shape[:3]), list(shape[3:6]), *shape[6:]), strict=True))


def _entry(totals: _Launches) -> Entry:
    return {"launches": totals.launches, "total_ns": totals.total_ns, "own_ns": totals.own_ns}


class Spreads:
    """How often each kernel had each duration, and each own time.

    These are of whole launches, even of those that a time filter cuts.
    """

    def __init__(self) -> None:
        # The two are the same for a launch that did not wait, and those are counted once.
        self._of_both, self._durations, self._own = ValueCounts(), ValueCounts(), ValueCounts()

    def add(self, process: ProcessView) -> None:
        rows, kept, waits = (
            process.rows["kernels"],
            process.selected_mask("kernels"),
            process.stream_waits,
        )

        def count(source: Source) -> ValueCounts:
            by_template = count_values(source, len(rows), rows.template_count)
            return by_template.regrouped(process.codes("kernels", "symbol"))

        def prompt(block: slice) -> tuple[Array, Array]:
            template, duration = rows.template[block], rows.duration[block]
            usable = (rows.start[block] > 0) & (duration >= 0)
            if process.is_filtered:
                usable &= kept[block]
            if waits is not None:
                usable &= waits[block] == 0
            return (template, duration) if usable.all() else (template[usable], duration[usable])

        def waiting(block: slice, own: bool) -> tuple[Array, Array]:
            at = process.selected_rows("kernels", block)
            late, waited = process.nonzero_waits("kernels", at, whole=True)
            return rows.template[at][late], rows.duration[at][late] - own * waited

        self._of_both.merge(count(prompt))
        if waits is not None:
            self._durations.merge(count(partial(waiting, own=False)))
            self._own.merge(count(partial(waiting, own=True)))

    def merge(self, other: Spreads) -> None:
        for key, counts in vars(self).items():
            counts.merge(getattr(other, key))

    def by_name(self, names: Sequence[str]) -> dict[str, Entry]:
        count, shares = len(names), (0.5, 0.95)
        sizes, columns = self._of_both.sizes(count), self._of_both.quantiles(count, shares) * 2
        if (more := self._own.sizes(count)).any():
            sizes, columns = sizes + more, []
            for counts in (self._durations, self._own):
                counts.merge(self._of_both)
                columns += counts.quantiles(count, shares)
        return {
            names[code]: {
                key: int(column[code]) for key, column in zip(SPREAD_KEYS, columns, strict=True)
            }
            for code in np.flatnonzero(sizes).tolist()
        }
