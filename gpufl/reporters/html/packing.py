"""Packs data for the page's script, and shrinks a part of the page until it fits its budget."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from gpufl.model.arrays import Array, group

_LEAST_SCALE = 1 / 4096


def pack(value: object, **columns: Array) -> str:
    """Return a line of JSON and then the integer columns, deflated, for script/packing.js.

    The result is in base64, so no name in it can close the element that holds it.
    """
    planes = {name: _planes(column) for name, column in columns.items()}
    shapes = [[name, *each.shape] for name, each in planes.items()]
    head = json.dumps([value, shapes], separators=(",", ":"), allow_nan=False).encode()
    data = b"".join([head, b"\n", *(each.tobytes() for each in planes.values())])
    return base64.b64encode(zlib.compress(data, 5)).decode()


def _planes(column: Array) -> Array:
    """Return every value's lowest byte, then every next one, since like bytes deflate better."""
    signed = column.astype(np.int64)
    zigzag = ((signed << 1) ^ (signed >> 63)).astype("<u8")
    width = (int(zigzag.max(initial=0)).bit_length() + 7) // 8
    return zigzag.view(np.uint8).reshape(-1, 8)[:, :width].T


def fitted(most_bytes: int, make: Callable[[float], str], besides: int = 0) -> str:
    """Call `make` with a shrinking scale for its limits, until the text is small enough.

    `besides` is the length of a part of the text that does not shrink, and does not count.
    """
    scale = 1.0
    while (size := len(text := make(scale)) - besides) > most_bytes and scale > _LEAST_SCALE:
        scale *= 0.8 * most_bytes / size
    return text


def scaled(limit: int, scale: float) -> int:
    return max(int(limit * scale), 1)


def most_used(keys: Sequence[Array], weights: Array | None, most: int) -> tuple[Array, Array, int]:
    """Keep the `most` combinations of keys with the greatest weight, or else the most rows.

    Return a row of each kept one, every row's index among them or -1, and how many were left out.
    """
    groups, examples = group(*keys)
    kept = np.argsort(-np.bincount(groups, weights), kind="stable")[:most]
    index = np.full(len(examples), -1)
    index[kept] = np.arange(len(kept))
    return examples[kept], index[groups], len(examples) - len(kept)
