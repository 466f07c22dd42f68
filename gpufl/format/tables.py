"""The rows of all a capture's files, as Arrow tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpufl.errors import CaptureFormatError
from gpufl.format.capture_file import CaptureFile
from gpufl.format.file_reader import all_tables
from gpufl.model.columns import FIELDS, TEXT, TIMES, typed
from gpufl.model.names.demangling import decode, demangle_all
from gpufl.model.rows import Array, Rows


class Dictionary:
    """One list of texts for all files, so that their rows group and compare directly."""

    def __init__(self, texts: Sequence[str], places_by_file: Sequence[Array]) -> None:
        """`places_by_file` says where in `texts` each string of each file is."""
        codes: dict[str, int] = {}
        self._codes = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)
        self._places_by_file = places_by_file
        self.texts = list(codes)

    def codes(self, file_index: int, string_ids: Array) -> Array:
        found: Array = self._codes[self._places_by_file[file_index][string_ids]]
        return found

    @cached_property
    def as_arrow(self) -> pa.Array:
        texts = pa.array(self.texts, pa.string())
        if isinstance(texts, pa.ChunkedArray):
            raise CaptureFormatError("The capture has over 2 GiB of names. Open fewer files.")
        return texts


class TableBuilder:
    def __init__(self, files: Sequence[CaptureFile]) -> None:
        self._files = files
        known: dict[bytes, int] = {}
        places = [
            np.array([known.setdefault(text, len(known)) for text in file.strings], np.int32)
            for file in files
        ]
        self.texts = Dictionary([decode(text) for text in known], places)
        self.names = Dictionary(demangle_all(list(known)), places)

    def build(self, table: str) -> pa.Table:
        """The stored fields, plus `pid`, `process` (an index into the files) and `name`."""
        batches = [
            self.batch(index, table, file.tables.get(table) or all_tables(file)[table])
            for index, file in enumerate(self._files)
            if file.has_rows(table)
        ]
        return pa.Table.from_batches(batches, _schema(table))

    def batch(self, index: int, table: str, rows: Rows) -> pa.RecordBatch:
        """Some rows of one file, with the columns of build()."""
        columns = {
            "pid": pa.array(np.full(len(rows), self._files[index].metadata.pid, np.int32)),
            "process": pa.array(np.full(len(rows), index, np.int32)),
        }

        def encoded(dictionary: Dictionary, field: str) -> pa.Array:
            codes = dictionary.codes(index, rows.templates[field]).take(rows.template)
            return pa.DictionaryArray.from_arrays(codes, dictionary.as_arrow, safe=False)

        for field, kind in FIELDS[table].items():
            if field in TIMES:
                times = rows.start if field == "start_ns" else rows.start + rows.duration
                columns[field] = pa.array(times, mask=~rows.timed())
            elif not rows.has(field):
                columns[field] = pa.nulls(len(rows), kind)
            elif kind != TEXT:
                values = np.ascontiguousarray(rows.values(field), f"int{kind.bit_width}")
                nulls = values == 0 if field in rows.zero_is_null else None
                columns[field] = pa.array(values, mask=nulls)
            else:
                columns[field] = encoded(self.texts, field)
                if field == "symbol":
                    columns["name"] = encoded(self.names, field)
        return pa.RecordBatch.from_pydict(columns, _schema(table))


def _schema(table: str) -> pa.Schema:
    named = typed("name") if "symbol" in FIELDS[table] else {}
    return pa.schema({**named, **FIELDS[table], **typed(narrow="pid process")})
