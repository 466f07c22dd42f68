"""JSON for one value, for a column of them, and for the numbers of a batch's rows."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa

from gpufl.exporters.byte_columns import BINARY, column_of
from gpufl.exporters.traces.pieces import Choice, Numbers, Part
from gpufl.model.arrays import Array

_BASE = 10_000  # Numbers are spelled four digits at a time.


def _groups(digits: Array) -> Array:
    found: Array = np.ascontiguousarray(digits, np.uint8).view(np.uint32).ravel()
    return found


_POWERS = 10 ** np.arange(3, -1, -1)
_DIGITS = np.arange(_BASE)[:, None] // _POWERS % 10 + ord("0")
_LEADING = np.where(np.arange(_BASE)[:, None] < _POWERS, ord(" "), _DIGITS)
# From _BASE on, these have the groups that begin a number, with spaces in place of their zeros.
_GROUPS = _groups(np.concatenate([_DIGITS, _LEADING]))
_ZERO = _groups(np.array([[*b"   0"]]))
_FRACTIONS = _groups(np.where(_POWERS == 1000, ord("."), _DIGITS[:1000]))


def as_json(value: object, colon: str = ":") -> bytes:
    # json.dumps() is several times as quick without options, and a string needs none.
    text = json.dumps(value, separators=None if isinstance(value, str) else (",", colon))
    # Perfetto 52 refuses a trace in which any string ends in a backslash that is spelled plainly.
    return text.encode().replace(rb"\\", rb"\u005c")


def json_column(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        texts = column.dictionary_encode()
        return column_of(map(as_json, texts.dictionary.to_pylist())).take(texts.indices)
    return column.cast(pa.large_string()).view(BINARY)


def integers(values: Array) -> Part:
    """Return each value as decimal text. Spaces before it make all as long as the longest."""
    if values.min() < 0:
        return Choice.each(json_column(pa.array(values)))
    return Numbers(values, len(str(values.max())), _decimal)


def microseconds(nanoseconds: Array) -> Part:
    """Do the same for times. They are exact, since no float is involved."""
    return Numbers(nanoseconds, len(str(nanoseconds.max() // 1000)) + 4, _with_fraction)


def _with_fraction(nanoseconds: Array, width: int) -> Array:
    whole = nanoseconds // 1000
    groups = _decimal(whole, width - 4, spare=1)
    groups[:, -1] = _FRACTIONS.take(nanoseconds - whole * 1000)
    return groups


def _decimal(values: Array, width: int, spare: int = 0) -> Array:
    """Return a row of groups for each value, with `spare` ones at its end."""
    count, least = -(-width // 4), int(values.min())
    groups, rest = np.empty((len(values), count + spare), np.uint32), values
    for at in range(count - 1, 0, -1):
        higher, least = rest // _BASE, least // _BASE
        index = rest - higher * _BASE
        if not least:
            index += _BASE * (higher == 0)
        groups[:, at], rest = _GROUPS.take(index), higher
    groups[:, 0] = _GROUPS[_BASE:].take(rest)
    if not values.all():
        groups[values == 0, count - 1] = _ZERO
    return groups
