"""What each event of the timeline is called, and its launch shape or size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gpufl.engine.arrow_columns import values
from gpufl.engine.launches import WORK_TABLES, call_kind
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group
from gpufl.model.names.families import is_communication
from gpufl.model.wording import clip, size
from gpufl.reporters.outline import Outline

TABLES_OF_LAYER = {"ranges": ("ranges",), "calls": ("host_calls",), "work": WORK_TABLES}
_TABLES = [name for names in TABLES_OF_LAYER.values() for name in names]
_NAMED_BY = {"ranges": "name", "host_calls": "name", "kernels": "name", "memcpys": "kind"}
_LONGEST_RANGE = 1000  # as in the table of ranges, so that both searches see the same text
_SHAPE = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]


class Names:
    """A key stands for a table and an entry of its dictionary, which all its chunks share."""

    def __init__(self, stored: StoredCapture, outline: Outline) -> None:
        self._stored, self._outline = stored, outline

    def keys(self, layer: str) -> Array:
        """For each row of the layer's tables."""
        parts = []
        for name in TABLES_OF_LAYER[layer]:
            table, base = self._stored.table(name), _TABLES.index(name) << 32
            if name in _NAMED_BY:
                parts.append(values(table, _NAMED_BY[name]).astype(np.int64) + base)
            else:
                parts.append(np.full(table.num_rows, base))
        return np.concatenate(parts)

    def describe(self, key: int) -> list[Any]:
        """Its text, its kind, and its index among the summary's kernels."""
        table = _TABLES[key >> 32]
        if table == "memsets":
            return ["memset", "copy", None]
        texts = self._stored.table(table)[_NAMED_BY[table]].chunk(0).dictionary
        text = texts[key & 0xFFFFFFFF].as_py()
        if table == "kernels":
            kind = "communication" if is_communication(text) else "kernel"
            return [self._outline.short(text), kind, self._outline.kernel_index.get(text)]
        if table == "memcpys":
            return [clip(f"memcpy {text}"), "copy", None]
        if table == "ranges":
            return [clip(text, _LONGEST_RANGE), "range", None]
        return [clip(text), "sync" if call_kind(text) == "sync" else "call", None]


def most_used(keys: Sequence[Array], weights: Array | None, most: int) -> tuple[Array, Array, int]:
    """Keeps the `most` weightiest combinations of keys.

    Gives a row of each, every row's place among them or -1, and how many were left out.
    """
    groups, examples = group(*keys)
    kept = np.argsort(-np.bincount(groups, weights), kind="stable")[:most]
    places = np.full(len(examples), -1)
    places[kept] = np.arange(len(kept))
    return examples[kept], places[groups], len(examples) - len(kept)


def shapes(stored: StoredCapture, events: Array, most: int) -> tuple[list[str], Array]:
    """The commonest launch shapes and sizes of these rows of work, and each row's, or -1."""
    kernels, *transfers = map(stored.table, WORK_TABLES)
    is_kernel = events < kernels.num_rows
    copies, fills = transfers
    sizes = (
        [values(table, "bytes") for table in transfers],
        [pc.is_null(table["bytes"]).to_numpy() for table in transfers],
        [values(copies, "copies"), np.ones(fills.num_rows, np.int8)],
    )
    keys = np.zeros((len(sizes) + len(_SHAPE), len(events)), np.int64)
    for at, parts in enumerate(sizes):
        keys[at, ~is_kernel] = np.concatenate(parts)[events[~is_kernel] - kernels.num_rows]
    for at, column in enumerate(_SHAPE, len(sizes)):
        keys[at, is_kernel] = values(kernels, column)[events[is_kernel]]
    examples, places, _ = most_used(list(keys), None, most)
    return [_shape(*key) for key in keys[:, examples].T.tolist()], places


def _shape(copied_bytes: int, is_unknown: int, copies: int, *extents: int) -> str:
    if not any(extents):
        amount = "size unknown" if is_unknown else size(copied_bytes)
        return f"{copies:,} copies, {amount}" if copies > 1 else amount
    return f"grid {extents[:3]}, block {extents[3:]}"
