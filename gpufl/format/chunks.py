"""The framing of a capture's binary files. See docs/format.md.

The telemetry sampler imports this module, so it uses only the standard library.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

FORMAT_VERSION = 2
PREAMBLE = struct.Struct("<8sI")  # A magic string, and the format's version.
PROCESS_MAGIC, TELEMETRY_MAGIC = b"GPUFLCAP", b"GPUFLTEL"

# The CRC-32 of the rest of the chunk, the table's id, and the size of the payload.
CHUNK_HEAD = struct.Struct("<III")
MAX_CHUNK_BYTES = 4 << 20
HEADER, STRING, NOTE, END, HELD = range(5)
FIRST_ROW_TABLE = 16
SAMPLES = FIRST_ROW_TABLE  # A telemetry file has only this table of rows.


def framed(table: int, payload: bytes = b"") -> bytes:
    crc = zlib.crc32(payload, zlib.crc32(CHUNK_HEAD.pack(0, table, len(payload))[4:]))
    return CHUNK_HEAD.pack(crc, table, len(payload)) + payload


class ChunkWriter:
    """Creates a file that only its owner can read, and appends chunks to it.

    Each chunk is one write, so that whatever ends the process leaves whole chunks.
    """

    def __init__(self, path: str | Path, magic: bytes) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._stream = os.fdopen(descriptor, "wb")
        self.size = self._stream.write(PREAMBLE.pack(magic, FORMAT_VERSION))

    def write(self, table: int, payload: bytes) -> None:
        if len(payload) > MAX_CHUNK_BYTES:
            raise ValueError(f"A string or a note cannot be over {MAX_CHUNK_BYTES >> 20} MiB.")
        self.size += self._stream.write(framed(table, payload))
        self._stream.flush()

    def write_json(self, table: int, content: Mapping[str, object]) -> None:
        self.write(table, json.dumps(content).encode())

    def close(self, whole: bool = True) -> None:
        """Only a file that is `whole` gets the end chunk, which a reader takes as proof of that."""
        with self._stream:
            if whole:
                self.write(END, b"")
