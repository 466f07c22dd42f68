"""What each event of the timeline is called, and its launch shape or size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES, call_kind
from gpufl.engine.timeline.events import EVENT_TABLES, Events
from gpufl.engine.timeline.layout import TABLES_OF_LAYER
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group
from gpufl.model.names.families import is_communication
from gpufl.model.wording import clip, size
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

_NAMED_BY = {"ranges": "name", "host_calls": "name", "kernels": "symbol", "memcpys": "kind"}
_LONGEST_RANGE = 1000  # The table of ranges cuts names here too, so both searches see one text.
_SHAPE = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]


class EventName(NamedTuple):
    text: str
    kind: str
    kernel: int | None = None  # An index into the summary's kernels.


class EventNames:
    """Numbers the names of all tables. A key has the table's index above the text's 32-bit code."""

    def __init__(
        self, whole: StoredCapture, events: Mapping[str, Events], report: Report[Summary]
    ) -> None:
        self._strings, self._events, self._report = whole, events, report

    def keys(self, layer: str) -> Array:
        """Return the key of each event of the layer's tables, end to end."""
        parts = []
        for table in TABLES_OF_LAYER[layer]:
            keys = np.full(len(self._events[table]), EVENT_TABLES.index(table) << 32)
            if table in _NAMED_BY:
                keys += self._events[table].values(_NAMED_BY[table])
            parts.append(keys)
        return np.concatenate(parts)

    def describe(self, key: int) -> EventName:
        table, code = EVENT_TABLES[key >> 32], key & 0xFFFFFFFF
        if table == "memsets":
            return EventName("memset", "copy")
        if table == "kernels":
            name = self._strings.names[code]
            kind = "communication" if is_communication(name) else "kernel"
            return EventName(self._report.short(name), kind, self._report.kernel_index.get(name))
        text = self._strings.texts[code]
        if table == "memcpys":
            return EventName(clip(f"memcpy {text}"), "copy")
        if table == "ranges":
            return EventName(clip(text, _LONGEST_RANGE), "range")
        return EventName(clip(text), "sync" if call_kind(text) == "sync" else "call")


def most_used(keys: Sequence[Array], weights: Array | None, most: int) -> tuple[Array, Array, int]:
    """Keep the `most` combinations of keys with the greatest weight, or else the most rows.

    Return a row of each kept one, every row's index among them or -1, and how many were left out.
    """
    groups, examples = group(*keys)
    kept = np.argsort(-np.bincount(groups, weights), kind="stable")[:most]
    index = np.full(len(examples), -1)
    index[kept] = np.arange(len(kept))
    return examples[kept], index[groups], len(examples) - len(kept)


def shapes(events: Mapping[str, Events], work: Array, most: int) -> tuple[list[str], Array]:
    """Return the commonest launch shapes and copy sizes as text, and each event's index or -1.

    `work` indexes the events of the three work tables, end to end.
    """
    fields = ["bytes", "copies", *_SHAPE]
    keys, first = np.zeros((1 + len(fields), len(work)), np.int64), 0
    for table in (events[name] for name in WORK_TABLES):
        at = np.flatnonzero((work >= first) & (work < first + len(table)))
        own, first = work[at] - first, first + len(table)
        if table.has("bytes"):
            keys[0, at], keys[2, at] = table.nulls("bytes", own), 1  # A fill counts as one copy.
        for row, field in enumerate(fields, 1):
            if table.has(field):
                keys[row, at] = table.values(field, own)
    examples, index, _ = most_used(list(keys), None, most)
    return [_shape(*key) for key in keys[:, examples].T.tolist()], index


def _shape(size_is_unknown: int, copied_bytes: int, copies: int, *extents: int) -> str:
    if not any(extents):
        amount = "size unknown" if size_is_unknown else size(copied_bytes)
        return f"{copies:,} copies, {amount}" if copies > 1 else amount
    return f"grid {extents[:3]}, block {extents[3:]}"
