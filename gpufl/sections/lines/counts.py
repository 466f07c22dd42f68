"""The samples and SASS counts of each function, by instruction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpufl.engine.arrow_columns import texts, values
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array
from gpufl.sections.processes.accounts import measured_passes
from gpufl.sections.sass import totals as sass
from gpufl.source.cubin import INSTRUCTION_BYTES

_CRC_MASK = 0xFFFFFFFF  # SASS records keep only the checksum's low 32 bits
_TABLES = {"pc_samples": ("stall", "samples"), "sass_counts": ("metric", "value")}


class Code(NamedTuple):
    """One function of one cubin."""

    name: str
    symbol: str
    crc: int


class _Rows(NamedTuple):
    offsets: Array
    kinds: Array  # indices into kind_names: stall reasons, or metrics
    values: Array
    kind_names: list[str]


_NO_ROWS = _Rows(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64), [])


@dataclass
class Tally:
    """What was measured at an instruction or a line. None where the pass has nothing to say."""

    stalls: dict[str, int] | None = None
    metrics: dict[str, int] | None = None

    def add(self, other: Tally) -> None:
        self.stalls = _merged(self.stalls, other.stalls)
        self.metrics = _merged(self.metrics, other.metrics)

    def fields(self) -> dict[str, Any]:
        ranked = sorted((self.stalls or {}).items(), key=lambda each: (-each[1], each[0]))
        metrics = dict(self.metrics or {})
        return {
            "samples": None if self.stalls is None else sum(self.stalls.values()),
            "stalls": None if self.stalls is None else dict(ranked),
            **{name: metrics.pop(name, None) for name in sass.BASIC_METRICS},
            "metrics": None if self.metrics is None else metrics,
        }


def _merged(into: dict[str, int] | None, more: dict[str, int] | None) -> dict[str, int] | None:
    if into is None or more is None:
        return into if more is None else dict(more)
    for key, value in more.items():
        into[key] = into.get(key, 0) + value
    return into


@dataclass
class Counts:
    samples: _Rows
    executions: _Rows
    sampled: bool
    metric_names: list[str]  # empty if this function was not counted

    @property
    def offsets(self) -> Array:
        """One for each stored row, so they repeat."""
        return np.concatenate([self.samples.offsets, self.executions.offsets])

    def drained_at(self, exits: Array) -> Counts:
        """A warp that has exited is sampled at whatever follows its EXIT. Moves those back."""
        rows, before = self.samples, self.samples.offsets - INSTRUCTION_BYTES
        if "drain" not in rows.kind_names:
            return self
        late = (rows.kinds == rows.kind_names.index("drain")) & np.isin(before, exits[exits >= 0])
        return replace(self, samples=rows._replace(offsets=np.where(late, before, rows.offsets)))

    def nothing(self) -> Tally:
        metrics = dict.fromkeys(self.metric_names, 0)
        return Tally({} if self.sampled else None, metrics or None)

    def tally(self, groups: Array) -> dict[int, Tally]:
        """Sums by group. `groups` has a number for each of `offsets`."""
        tallies: dict[int, Tally] = defaultdict(self.nothing)
        split = len(self.samples.offsets)
        for group, stall, value in _sums(self.samples, groups[:split]):
            tallies[group].stalls = _merged(tallies[group].stalls, {stall: value})
        for group, metric, value in _sums(self.executions, groups[split:]):
            metrics, name = tallies[group].metrics, metric.removeprefix(sass.PREFIX)
            if metrics and name in metrics:
                metrics[name] += value
        return dict(tallies)


def _sums(rows: _Rows, groups: Array) -> list[tuple[int, str, int]]:
    order, starts = _runs(rows.kinds, groups)
    if not len(order):
        return []
    sums, first = np.add.reduceat(rows.values[order], starts), order[starts]
    names = [rows.kind_names[kind] for kind in rows.kinds[first].tolist()]
    return list(zip(groups[first].tolist(), names, sums.tolist(), strict=True))


def _runs(*keys: Array) -> tuple[Array, Array]:
    """An order that brings equal keys together, and where in it each run of them starts."""
    order = np.lexsort(keys)
    changes = np.zeros(len(order), np.bool_)
    changes[:1] = True
    for key in keys:
        changes[1:] |= np.diff(key[order]) != 0
    return order, np.flatnonzero(changes)


def cubins_with_data(stored: StoredCapture) -> list[int]:
    columns = (stored.table(table)["cubin_crc"] for table in _TABLES)
    return sorted({crc & _CRC_MASK for each in columns for crc in pc.unique(each).to_pylist()})


def codes_with_data(stored: StoredCapture) -> set[Code]:
    return {code for table in _TABLES for code in _by_code(stored, table, None, None)}


def read_counts(
    stored: StoredCapture,
    names: Collection[str] | None = None,
    crcs: Collection[int] | None = None,
) -> dict[Code, Counts]:
    """Of all processes together. `names` and `crcs` each narrow the choice."""
    samples, executions = (_by_code(stored, table, names, crcs) for table in _TABLES)
    sampled = "pcsampling" in measured_passes(stored)
    metric_names = sass.metric_names(stored)
    return {
        code: Counts(
            samples.get(code, _NO_ROWS),
            executions.get(code, _NO_ROWS),
            sampled,
            metric_names if code in executions else [],
        )
        for code in sorted({*samples, *executions})
    }


def _by_code(
    stored: StoredCapture, name: str, names: Collection[str] | None, crcs: Collection[int] | None
) -> dict[Code, _Rows]:
    table, (kind, value) = stored.table(name), _TABLES[name]
    if not len(table):
        return {}
    crc, amounts = values(table, "cubin_crc") & _CRC_MASK, values(table, value)
    kernels, kernel_names = values(table, "name"), texts(table, "name")
    keep = amounts > 0
    if names is not None:
        keep &= np.array([each in names for each in kernel_names])[kernels]
    if crcs is not None:
        keep &= np.isin(crc, list(crcs))
    symbols, symbol_names = values(table, "symbol"), texts(table, "symbol")
    kinds, kind_names = values(table, kind), texts(table, kind)
    offsets, kept = values(table, "pc_offset"), np.flatnonzero(keep)
    order, starts = _runs(symbols[kept], crc[kept])
    found = {}
    for rows in np.split(kept[order], starts)[1:]:
        at = rows[0]
        code = Code(kernel_names[kernels[at]], symbol_names[symbols[at]], int(crc[at]))
        found[code] = _Rows(offsets[rows], kinds[rows], amounts[rows], kind_names)
    return found
