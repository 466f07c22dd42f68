"""The framing of a capture's binary files. See docs/format.md."""

from __future__ import annotations

import struct
import zlib

FORMAT_VERSION = 2
PREAMBLE = struct.Struct("<8sI")
CHUNK_HEAD = struct.Struct("<III")  # CRC-32 of the rest of the chunk, table, payload bytes
HEADER, STRING, NOTE, END, HELD = range(5)
FIRST_ROW_TABLE = 16

TELEMETRY_MAGIC = b"GPUFLTEL"
SAMPLES = 16  # the one table of a telemetry file


def framed(table: int, payload: bytes = b"") -> bytes:
    crc = zlib.crc32(CHUNK_HEAD.pack(0, table, len(payload))[4:] + payload)
    return CHUNK_HEAD.pack(crc, table, len(payload)) + payload
