"""Gathers the chunks of rows of one file and its parts, and turns them into checked rows."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from gpufl.format.capture_file import CaptureFile
from gpufl.format.decoding.bundles import bundle, neighbours
from gpufl.format.decoding.decoder import RowDecoder
from gpufl.format.decoding.packing import Chunk, parse_chunk, plain_chunk
from gpufl.format.decoding.row_checks import possible_rows
from gpufl.format.validation import InvalidError
from gpufl.model.blocks import in_threads
from gpufl.model.columns import FIELDS, OWN_FIELDS

# Chunks are decoded once they hold this much memory, in their buffers and their columns' objects.
_MOST_PENDING_BYTES = 32 << 20
_BYTES_OF_A_COLUMN = 300
# A file's size says how much room its rows need, unless it is damaged or they are in parts.
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 32


class RowCollector:
    def __init__(self, file: CaptureFile, file_bytes: int) -> None:
        self._file, self._file_bytes, self._seen_bytes = file, file_bytes, 0
        self._names = {layout.id: name for name, layout in file.layouts.items()}
        self._pending: dict[str, list[Chunk]] = defaultdict(list)
        self._pending_bytes = 0
        self._decoders: dict[str, RowDecoder] = {}

    def add(self, table: int, payload: memoryview) -> bool:
        """Take a chunk, and return False if it is malformed."""
        self._pending_bytes += len(payload)
        self._seen_bytes += len(payload)
        if (name := self._names.get(table)) is not None:
            layout, counts = self._file.layouts[name], self._file.row_counts
            row_bytes, fields = layout.dtype.itemsize, len(layout.packed)
            try:
                chunk = (
                    parse_chunk(payload, row_bytes, fields)
                    if fields
                    else plain_chunk(payload, row_bytes)
                )
            except InvalidError:
                return False
            counts[name] = counts.get(name, 0) + chunk.rows
            if chunk.rows and name in FIELDS:
                self._pending[name].append(chunk)
                self._pending_bytes += _BYTES_OF_A_COLUMN * (2 + fields)
        if self._pending_bytes > _MOST_PENDING_BYTES:
            growth = 1.1 * self._file_bytes / self._seen_bytes
            self._decode_pending(min(max(growth, _LEAST_GROWTH), _MOST_GROWTH))
        return True

    def _decode_pending(self, growth: float) -> None:
        for name, chunks in self._pending.items():
            layout, groups = self._file.layouts[name], list(neighbours(chunks))
            bundled = partial(bundle, layout, OWN_FIELDS.get(name, ()))
            if name not in self._decoders:
                self._decoders[name] = RowDecoder(name, layout)
            self._decoders[name].add(in_threads(bundled, groups, len(groups)), growth)
        self._pending.clear()
        self._pending_bytes = 0

    def finish(self) -> int:
        """Give the file its rows, once it has all its strings. Return how many were left out."""
        self._decode_pending(growth=1)
        file, dropped, firsts = self._file, 0, {}
        for name, decoder in self._decoders.items():
            rows = possible_rows(decoder.rows(), file.layouts[name], file.strings)
            dropped += file.row_counts[name] - len(rows)
            file.tables[name], file.row_counts[name] = rows, len(rows)
            if len(rows.start) > len(rows.untimed):
                starts = rows.start[rows.timed()] if len(rows.untimed) else rows.start
                firsts[name] = int(starts.min())
        file.first_ns = min(firsts.values(), default=None)
        of_work = (first for name, first in firsts.items() if "device" in FIELDS[name])
        file.first_work_ns = min(of_work, default=None)
        return dropped
