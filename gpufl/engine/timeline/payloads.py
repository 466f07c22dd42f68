"""The NVTX payloads of a timeline's ranges and marks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpufl.engine.timeline.events import Events
from gpufl.model.arrays import Array, expand_ranges, split
from gpufl.model.columns import PAYLOAD_NUMBERS, PAYLOAD_OWNERS

# The recorder keeps this many for an event. A range that was cut repeats them for each of its rows.
_MOST_FIELDS = 32
_ID_BITS = 44


class Field(NamedTuple):
    """The values of one key and type."""

    key: str
    at: Array  # The index of each value's event among those that were asked for.
    values: Array  # They are numbers, or else objects that are texts.


class Payloads:
    """Finds the rows of the table `payloads` that belong to ranges and marks."""

    def __init__(self, rows: Events) -> None:
        self._rows = rows
        owners = _owner_keys(rows, "event_id", slice(None))
        self._order = np.argsort(owners, kind="stable")
        self._owners = owners[self._order]

    def fields(self, events: Events, chosen: Array) -> Iterator[Field]:
        """Yield the fields that any chosen event has, in the order in which they first appear."""
        if not len(self._rows) or events.table not in PAYLOAD_OWNERS:
            return
        wanted = _owner_keys(events, PAYLOAD_OWNERS[events.table], chosen)
        stop = np.searchsorted(self._owners, wanted, "right")
        first = np.maximum(np.searchsorted(self._owners, wanted), stop - _MOST_FIELDS)
        rows = self._order[expand_ranges(first, stop)]
        at = np.repeat(np.arange(len(chosen)), stop - first)
        key, kind = (self._rows.values(name, rows).astype(np.int64) for name in ("key", "type"))
        for _, own in sorted(split(key << 32 | kind), key=lambda each: each[1][0]):
            yield self._field(rows[own], at[own])

    def texts(self, events: Events, chosen: Array) -> dict[int, str]:
        """Return each payload as one line, by the index of its event among the chosen."""
        found: dict[int, dict[str, object]] = {}
        for key, at, values in self.fields(events, chosen):
            for index, value in zip(at.tolist(), values.tolist(), strict=True):
                found.setdefault(index, {})[key] = value
        return {
            index: ", ".join(f"{key} = {value}" for key, value in fields.items())
            for index, fields in found.items()
        }

    def _field(self, rows: Array, at: Array) -> Field:
        (key,), (kind,) = (self._rows.texts(name, rows[:1]) for name in ("key", "type"))
        if kind in PAYLOAD_NUMBERS:
            values = self._rows.values("bits", rows).astype(np.int64).view(PAYLOAD_NUMBERS[kind])
        else:
            values = np.array([text or "" for text in self._rows.texts("text", rows)], object)
        return Field(key or "", at, values)


def _owner_keys(events: Events, id_field: str, chosen: Array | slice) -> Array:
    """Return a number for each event that is unique in the capture, as an id is in its process."""
    process, ids = (events.values(name, chosen).astype(np.int64) for name in ("process", id_field))
    keys: Array = process << _ID_BITS | ids & (1 << _ID_BITS) - 1
    return keys
