"""Each kernel's launches and time, summed by launch shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.totals import TemplateTotals
from gpufl.model.summary import Kernel, Shape, Variant
from gpufl.sections.kernels.entries import KernelEntries, add_variant
from gpufl.sections.kernels.occupancy import DeviceLimits, occupancy

_SHAPE_COLUMNS = [
    *(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"),
    *("registers", "static_shared_bytes", "dynamic_shared_bytes"),
]

_ShapeValues = tuple[int | None, ...]  # A value for each of _SHAPE_COLUMNS.
# The index of the kernel's name, its launch shape, and the limits of the device that ran it.
_Key = tuple[int, _ShapeValues, DeviceLimits | None]


class _Launches(NamedTuple):
    launches: int
    total_ns: int | None  # None if none of the launches finished.
    own_ns: int | None
    local_bytes: int | None


class ShapeTotals:
    def __init__(self) -> None:
        self._totals: dict[_Key, _Launches] = {}

    def add(self, process: ProcessView, totals: TemplateTotals) -> None:
        rows, used = process.rows["kernels"], np.flatnonzero(totals.counts)
        limits = {each["device"]: DeviceLimits.of(each) for each in process.file.metadata.devices}
        keys = zip(
            process.codes("kernels", "symbol")[used].tolist(),
            zip(*(rows.listed(name, used) for name in _SHAPE_COLUMNS), strict=True),
            map(limits.get, rows.shared("device")[used].tolist()),
            strict=True,
        )
        sums = np.array([totals.sums[used], totals.own_sums[used]], object)
        times, own = np.where(totals.timed[used] > 0, sums, np.array(None)).tolist()
        counts, local = totals.counts[used].tolist(), rows.listed("local_bytes_per_thread", used)
        self._include(zip(keys, map(_Launches, counts, times, own, local), strict=True))

    def merge(self, later: ShapeTotals) -> None:
        self._include(later._totals.items())

    def _include(self, more: Iterable[tuple[_Key, _Launches]]) -> None:
        for key, new in more:
            old = self._totals.get(key)
            self._totals[key] = _sum([old, new]) if old else new

    def add_to(self, kernels: KernelEntries, names: Sequence[str]) -> None:
        """Give each kernel its totals, its heaviest shape, and a variant for every shape."""

        def heaviest_first(key: _Key) -> tuple[float, ...]:
            own_ns = self._totals[key].own_ns
            values = (None if own_ns is None else -own_ns, *key[1])
            return tuple(np.inf if value is None else value for value in values)

        keys: dict[str, dict[_ShapeValues, list[_Key]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(self._totals, key=heaviest_first):
            keys[names[key[0]]][key[1]].append(key)

        for name, by_shape in keys.items():
            kernel = kernels[name]
            totals = {
                values: _sum([self._totals[key] for key in same])
                for values, same in by_shape.items()
            }
            ranked = sorted(totals, key=lambda values: -(totals[values].own_ns or 0))
            for values in ranked:
                _set_variant(add_variant(kernel), _shape(values, None), totals[values])
            _set_times(kernel, _sum(list(totals.values())))
            _, values, limits = main = by_shape[ranked[0]][0]
            shape = kernel["shape"] = _shape(values, self._totals[main].local_bytes)
            kernel["occupancy"] = occupancy(shape, limits) if limits else None


def _sum(parts: Sequence[_Launches]) -> _Launches:
    launches, total_ns, own_ns, local = parts[0]
    for more, more_ns, more_own_ns, more_local in parts[1:]:
        launches += more
        if more_ns is not None and more_own_ns is not None:
            total_ns, own_ns = more_ns + (total_ns or 0), more_own_ns + (own_ns or 0)
        if local is None or (more_local is not None and more_local > local):
            local = more_local
    return _Launches(launches, total_ns, own_ns, local)


def _shape(values: _ShapeValues, local_bytes: int | None) -> Shape:
    return {
        "grid": list(values[:3]),
        "block": list(values[3:6]),
        "registers": values[6],
        "static_shared_bytes": values[7],
        "dynamic_shared_bytes": values[8],
        "local_bytes_per_thread": local_bytes,
    }


def _set_times(entry: Kernel | Variant, totals: _Launches) -> None:
    entry["launches"], entry["total_ns"], entry["own_ns"], _ = totals


def _set_variant(variant: Variant, shape: Shape, totals: _Launches) -> None:
    variant["grid"], variant["block"] = shape["grid"], shape["block"]
    for key in ("registers", "static_shared_bytes", "dynamic_shared_bytes"):
        variant[key] = shape[key]
    _set_times(variant, totals)
