"""The rows of all a capture's files, as Arrow tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpufl.errors import CaptureFormatError
from gpufl.store.capture_file import CaptureFile
from gpufl.store.columns import FIELDS, TEXT, TIMES, typed
from gpufl.store.names import decode, demangle_all


class _Dictionary:
    """One list of texts for all files, so that their chunks group and compare directly."""

    def __init__(self, texts_by_file: Sequence[Sequence[str]]) -> None:
        codes: dict[str, int] = {}
        self._codes_by_file = [
            np.array([codes.setdefault(text, len(codes)) for text in texts], np.int32)
            for texts in texts_by_file
        ]
        self._texts = pa.array(list(codes), pa.string())
        if isinstance(self._texts, pa.ChunkedArray):
            raise CaptureFormatError("The capture has over 2 GiB of names. Open fewer files.")

    def encode(self, file_index: int, string_ids: np.ndarray[Any, Any]) -> pa.Array:
        codes = self._codes_by_file[file_index][string_ids]
        return pa.DictionaryArray.from_arrays(codes, self._texts, safe=False)


class TableBuilder:
    def __init__(self, files: Sequence[CaptureFile]) -> None:
        self._files = files
        self._texts = _Dictionary([[decode(text) for text in file.strings] for file in files])
        distinct = list({text for file in files for text in file.strings})
        names = dict(zip(distinct, demangle_all(distinct), strict=True))
        self._names = _Dictionary([[names[text] for text in file.strings] for file in files])

    def build(self, table: str) -> pa.Table:
        """The stored fields, plus `pid`, `process` (an index into the files) and `name`."""
        fields = FIELDS[table]
        named = typed("name") if "symbol" in fields else {}
        schema = pa.schema({**named, **fields, **typed(narrow="pid process")})
        batches = [
            pa.RecordBatch.from_pydict(self._read(index, table), schema)
            for index, file in enumerate(self._files)
            if file.has_rows(table)
        ]
        return pa.Table.from_batches(batches, schema)

    def _read(self, index: int, table: str) -> dict[str, pa.Array]:
        file = self._files[index]
        layout, rows = file.layouts[table], file.rows(table)
        columns = {
            "pid": pa.array(np.full(len(rows), file.header["pid"], np.int32)),
            "process": pa.array(np.full(len(rows), index, np.int32)),
            "name": pa.nulls(len(rows), TEXT),
        }
        # Work with only one of its times has no place on the timeline.
        untimed = np.zeros(len(rows), np.bool_)
        for field in TIMES & layout.zero_is_null:
            untimed |= rows[field] == 0
        for field, kind in FIELDS[table].items():
            if field not in (rows.dtype.names or ()):
                columns[field] = pa.nulls(len(rows), kind)
            elif kind != TEXT:
                values = rows[field].astype(f"int{kind.bit_width}")
                nulls = values == 0 if field in layout.zero_is_null else None
                columns[field] = pa.array(values, mask=untimed if field in TIMES else nulls)
            else:
                columns[field] = self._texts.encode(index, rows[field])
                if field == "symbol":
                    columns["name"] = self._names.encode(index, rows[field])
        return columns
