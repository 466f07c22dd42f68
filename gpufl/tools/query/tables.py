"""The tables that SQL sees. None is built until DuckDB scans it, and then only as far as needed."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset

from gpufl.engine.selection import SelectedCapture
from gpufl.errors import GpuflError
from gpufl.exporters.export import Export
from gpufl.exporters.formats import ALL_TABLES
from gpufl.exporters.tables import STREAMED, SelectedTables
from gpufl.exporters.timed_tables import timed_schema
from gpufl.model.blocks import BLOCK_ROWS
from gpufl.model.selection import Selection
from gpufl.model.wording import shown
from gpufl.tools.query.rank_readers import MOST_WORKERS, Part, RankReaders

# A worker returns its part in one piece, so a larger one is streamed by this process.
_MOST_VALUES_OF_WORKER = 1 << 22


class _Scanner(NamedTuple):
    to_reader: Callable[[], pa.RecordBatchReader]


class _Dataset(pyarrow.dataset.Dataset):  # type: ignore[misc]
    """DuckDB asks a dataset for a new scanner at each use of its table, so self-joins work.

    It says which columns it needs, and leaves some conditions for the scanner to apply.
    """

    def __init__(
        self, schema: pa.Schema, read: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
    ) -> None:
        self._schema, self._read = schema, read

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(
        self, columns: Sequence[str] | None = None, filter: pyarrow.dataset.Expression = None
    ) -> _Scanner:
        wanted = self._schema.names if columns is None else columns
        # An expression does not list its columns, but its text names them all.
        condition = "" if filter is None else str(filter)
        tested = (n for n in self._schema.names if re.search(rf"\b{re.escape(n)}\b", condition))
        needed = list(dict.fromkeys((*wanted, *tested)))

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self._read(needed):
                rows = pa.table(batch) if filter is None else pa.table(batch).filter(filter)
                yield from rows.select(wanted).to_batches()

        schema = pa.schema(map(self._schema.field, wanted))
        return _Scanner(lambda: pa.RecordBatchReader.from_batches(schema, batches()))


class QueryTables:
    """The selected rows of every table. DuckDB reads them from several threads."""

    def __init__(self, export: Export, readers: RankReaders | None) -> None:
        self._whole, self._readers = export.view.whole, readers
        self._tables = SelectedTables(export.view, export.processes)
        self._built: dict[str, pa.Table] = {}
        self._lock = threading.Lock()  # The views of a capture are not made for several threads.
        self.scanned: dict[str, set[str]] = {}  # The columns that were read, by table.
        # DuckDB passes on only the text of an error that reading a table raised.
        self.error: GpuflError | None = None

        nothing = SelectedTables(SelectedCapture(self._whole, Selection(ranks=())), [])
        self.schemas = {
            name: timed_schema(name) if name in STREAMED else nothing.build(name).schema
            for name in ALL_TABLES
        }
        self._built["processes"] = self._tables.build("processes").append_column(
            "capture", pa.array(self._paths(), pa.string())
        )
        self.schemas["processes"] = self._built["processes"].schema

    def _paths(self) -> list[str]:
        """Return, for each process, the path by which the user named its capture."""
        given = self._whole.located.directories
        return [shown(given.get(file.directory, file.directory)) for file in self._whole.files]

    def dataset(self, name: str) -> pyarrow.dataset.Dataset:
        return _Dataset(self.schemas[name], partial(self._read, name))

    def count(self, name: str) -> int:
        return sum(map(len, self._batches(name, ["process"])))

    def _read(self, name: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        self.scanned.setdefault(name, set()).update(columns)
        batches = self._batches(name, columns)
        try:
            while True:
                with self._lock:
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch
        except GpuflError as error:
            self.error = error
            raise

    def _batches(self, name: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if name in STREAMED:
            yield from self._streamed(name, columns)
            return
        if name not in self._built:
            self._built[name] = self._tables.build(name).cast(self.schemas[name])
        yield from self._built[name].select(columns).to_batches(BLOCK_ROWS)

    def _streamed(self, name: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        timed, files = self._tables.timed, self._whole.files
        processes = timed.processes(name)
        for first in range(0, len(processes), MOST_WORKERS):
            parts = [Part(name, columns, at) for at in processes[first : first + MOST_WORKERS]]
            rows = max(files[part.process].row_counts[name] for part in parts)
            if self._readers and rows * len(columns) <= _MOST_VALUES_OF_WORKER:
                yield from chain.from_iterable(self._readers(parts))
            else:
                yield from chain.from_iterable(timed.batches(*part) for part in parts)
