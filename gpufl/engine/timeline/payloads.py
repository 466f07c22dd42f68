"""The NVTX payloads of a timeline's ranges and marks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.sorting import sorted_by_key
from gpufl.model.arrays import Array, expand_ranges, split
from gpufl.model.blocks import blocks
from gpufl.model.columns import PAYLOAD_NUMBERS, PAYLOAD_OWNERS

# The recorder keeps this many for an event. A range that was cut repeats them for each of its rows.
_MOST_FIELDS = 32


class Field(NamedTuple):
    """The values of one key and type."""

    key: str
    at: Array  # The index of each value's event among those that were asked for.
    values: Array  # They are numbers, or else objects that are texts.

    @property
    def kind(self) -> str:
        """numpy's letter for the type, or "" if the numbers of trace viewers cannot hold these."""
        values, kind = self.values, self.values.dtype.kind
        if kind == "f":
            return kind if np.isfinite(values).all() else ""
        return kind if kind in "iu" and int(values.max()) < 2**63 else ""


class Payloads:
    """Finds the rows of a process's table `payloads` that belong to its ranges and marks."""

    def __init__(self, process: ProcessView) -> None:
        self._process, self._rows = process, process.rows["payloads"]

        def owners(block: slice) -> tuple[Array, Array]:
            rows = np.flatnonzero(process.selected_mask("payloads")[block]) + block.start
            return self._rows.values("event_id", rows).astype(np.int64), rows

        count = len(self._rows)
        self._owners, self._order = sorted_by_key(owners, blocks(count), count)

    def fields(self, table: str, chosen: Array) -> Iterator[Field]:
        """Yield the fields that any chosen row has, in the order in which they first appear."""
        if not len(self._owners) or table not in PAYLOAD_OWNERS:
            return
        wanted = self._process.rows[table].values(PAYLOAD_OWNERS[table], chosen).astype(np.int64)
        stop = np.searchsorted(self._owners, wanted, "right")
        first = np.maximum(np.searchsorted(self._owners, wanted), stop - _MOST_FIELDS)
        rows = self._order[expand_ranges(first, stop)]
        at = np.repeat(np.arange(len(chosen)), stop - first)
        key, kind = (self._codes(name, rows).astype(np.int64) for name in ("key", "type"))
        for _, own in sorted(split(key << 32 | kind), key=lambda each: each[1][0]):
            yield self._field(rows[own], at[own])

    def texts(self, table: str, chosen: Array) -> dict[int, str]:
        """Return each payload as one line, by the index of its row among the chosen."""
        found: dict[int, dict[str, object]] = {}
        for key, at, values in self.fields(table, chosen):
            for index, value in zip(at.tolist(), values.tolist(), strict=True):
                found.setdefault(index, {})[key] = value
        return {
            index: ", ".join(f"{key} = {value}" for key, value in fields.items())
            for index, fields in found.items()
        }

    def _codes(self, field: str, rows: Array) -> Array:
        return self._process.codes("payloads", field).take(self._rows.template[rows])

    def _texts(self, field: str, rows: Array) -> list[str]:
        known = self._process.whole.texts
        return [known[code] if code >= 0 else "" for code in self._codes(field, rows).tolist()]

    def _field(self, rows: Array, at: Array) -> Field:
        (key,), (kind,) = (self._texts(name, rows[:1]) for name in ("key", "type"))
        if kind in PAYLOAD_NUMBERS:
            values = self._rows.values("bits", rows).astype(np.int64).view(PAYLOAD_NUMBERS[kind])
        else:
            values = np.array(self._texts("text", rows), object)
        return Field(key, at, values)
