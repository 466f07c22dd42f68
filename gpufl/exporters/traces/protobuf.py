"""Protobuf's wire format, for one message or a column of them. A null leaves its field out.

The protobuf package builds a message at a time, which takes most of a minute for a million kernels.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.exporters.byte_columns import BINARY, Bytes, join, only_where
from gpufl.exporters.traces.pieces import Choice, Numbers, Part, sizes_of
from gpufl.model.arrays import Array

_VARINT, _FIXED64, _LENGTH = range(3)


def integer(field: int, value: int | Array | pa.Array) -> Bytes:
    return join(_key(field, _VARINT), _varint(value))


def fixed64(field: int, values: Array | pa.Array) -> pa.Array:
    """Encode a column of 8-byte integers or doubles."""
    column = values if isinstance(values, pa.Array) else pa.array(values)
    return join(_key(field, _FIXED64), column.view(pa.binary(8)).cast(BINARY))


def text(field: int, value: str | pa.Array) -> Bytes:
    if isinstance(value, str):
        return _delimited(field, value.encode("utf-8", "backslashreplace"))
    return _delimited(field, value.cast(BINARY))


def message(field: int, *fields: Bytes, whole: bool = False) -> Bytes:
    """Encode a nested message. With `whole`, it is left out of a row where any field is null."""
    return _delimited(field, join(*fields, skip_nulls=not whole))


def integer_parts(field: int, values: Array) -> list[Part]:
    """Do what integer() does. All numbers get the bytes of the largest, as the format allows."""
    if (least := int(values.min())) == (most := int(values.max())):
        return [integer(field, least)]
    if least < 0 or most >= 2**56:
        return [Choice.each(integer(field, values))]
    return [_key(field, _VARINT), Numbers(values, len(_varint(most)), _padded_varints)]


def fixed64_parts(field: int, values: Array) -> list[Part]:
    return [_key(field, _FIXED64), Numbers(values, 8, lambda own, _: own.astype("<i8")[:, None])]


def message_parts(field: int, rows: int, parts: Sequence[Part]) -> list[Part]:
    sizes = sizes_of(parts, rows)
    length = Numbers(sizes, len(_varint(int(sizes.max()))), _padded_varints)
    return [_key(field, _LENGTH), length, *parts]


def _padded_varints(values: Array, width: int) -> Array:
    """Spread each value's groups of 7 bits over the last `width` of 8 bytes."""
    bits = values.astype("<u8")
    for shift, high in ((4, 0x00FFFFFFF0000000), (2, 0x0FFFC0000FFFC000), (1, 0x3F803F803F803F80)):
        if width > shift:
            bits += (bits & np.uint64(high)) * np.uint64((1 << shift) - 1)
    bits |= np.uint64(int.from_bytes(b"\x80" * (width - 1), "little"))
    bits <<= np.uint64(8 * (8 - width))
    return bits[:, None]


def _delimited(field: int, body: Bytes) -> Bytes:
    length = len(body) if isinstance(body, bytes) else pc.binary_length(body)
    return join(_key(field, _LENGTH), _varint(length), body)


def _key(field: int, wire_type: int) -> Bytes:
    return _varint(field << 3 | wire_type)


def _varint(value: int | Array | pa.Array) -> Bytes:
    if isinstance(value, int):
        value &= 2**64 - 1
        groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
        return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
    if not isinstance(value, pa.Array):
        return _varints(value)
    if not value.null_count:
        return _varints(value.to_numpy())
    return only_where(value.is_valid(), _varints(value.fill_null(0).to_numpy()))


def _varints(values: Array) -> Bytes:
    if (least := int(values.min())) == values.max():
        return _varint(least)
    rest = values.astype(np.int64).view(np.uint64)
    width = len(_varint(int(rest.max())))
    groups = np.empty((len(rest), width), np.uint8)
    lengths = np.ones(len(rest), np.int64)
    for at in range(width):
        low = rest.astype(np.uint8) & 0x7F
        rest >>= np.uint64(7)
        goes_on = rest != 0
        groups[:, at] = low | goes_on.view(np.uint8) << 7
        lengths += goes_on
    offsets = np.zeros(len(rest) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    if offsets[-1] < groups.size:
        groups = groups[np.arange(width) < lengths[:, None]]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(groups)]
    return pa.Array.from_buffers(BINARY, len(rest), buffers)
