"""The columns that say what each row's stack is charged to, and the table of frames, in Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpufl.engine.operators.charges import charges_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.job import row_frames
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.stacks.tree import Stacks
from gpufl.exporters.frame_labels import module_path
from gpufl.format.arrow_tables import TEXT
from gpufl.model.arrays import Array
from gpufl.model.owners import Owner

STACK_COLUMNS = {
    "call_site": pa.int32(),
    "file": TEXT,
    "line": pa.int32(),
    "function": TEXT,
    "module": TEXT,
    "backward": pa.bool_(),
    "operator": TEXT,
}


class _TextColumn:
    """Gathers a column from several trees. Arrow joins tables only if all share one dictionary."""

    def __init__(self, word: Callable[[str], str] = str) -> None:
        self._word = word
        self._numbers: dict[str, int] = {}
        self._parts: list[pa.Array] = []

    def add(self, texts: Sequence[str], codes: Array, rows: Array | slice = slice(None)) -> None:
        """Append the text of `codes[rows]`. The code 0 stands for null."""
        numbers = np.zeros(len(texts), np.int32)
        for code in (np.flatnonzero(np.bincount(codes)[1:]) + 1).tolist():
            numbers[code] = self._numbers.setdefault(self._word(texts[code]), len(self._numbers))
        self._parts.append(pa.array(numbers.take(codes)[rows], mask=(codes == 0)[rows]))

    def finished(self) -> pa.ChunkedArray:
        texts = pa.array(list(self._numbers), pa.string())
        chunks = [pa.DictionaryArray.from_arrays(each, texts, safe=False) for each in self._parts]
        return pa.chunked_array(chunks, TEXT)


def _numbers(parts: Sequence[Array]) -> pa.ChunkedArray:
    """Return a column in which 0 has become null."""
    return pa.chunked_array([pa.array(p, pa.int32(), mask=p == 0) for p in parts], pa.int32())


class StackColumns:
    """The stack columns of one process's table. Each is worked out once for each frame."""

    def __init__(self, process: ProcessView, table: str) -> None:
        self._process, self._table = process, table
        self._by_frame: dict[str, pa.Array] = {}

    def column(self, name: str, rows: Array | slice) -> pa.Array:
        if name not in self._by_frame:
            self._by_frame[name] = self._for_each_frame(name).chunk(0)
        if self._table == "host_calls":
            return self._by_frame[name].take(self._frames_of_calls[rows])
        return self._by_frame[name].take(self._process.frames_of(self._table, rows))

    @cached_property
    def _frames_of_calls(self) -> Array:
        return row_frames(self._process, "host_calls")

    def _for_each_frame(self, name: str) -> pa.ChunkedArray:
        stacks = self._process.stacks
        frames = np.arange(len(stacks))
        match name:
            case "call_site":
                return _numbers([frames])
            case "line":
                return _numbers([stacks.line.take(stacks.user_line)])
            case "backward":
                return pa.chunked_array([pa.array(stacks.backward > 0, mask=frames == 0)])
            case "file":
                codes = stacks.file.take(stacks.user_line)
            case "function":
                codes = stacks.name.take(stacks.user_line)
            case "module":
                codes = stacks.name.take(stacks.module)
            case _:
                codes = stacks.name.take(charges_of(stacks).charged)
        texts = _TextColumn(module_path if name == "module" else str)
        texts.add(stacks.texts, codes)
        return texts.finished()


def frames_table(processes: Iterable[ProcessView]) -> pa.Table:
    """Return a row for each frame of these processes, with the origins spliced in."""
    texts = {name: _TextColumn() for name in ("kind", "name", "file", "detail", "owner")}
    kinds, owners = ([each.name.lower() for each in names] for names in (Kind, Owner))
    trees: list[Stacks] = []
    pids, indices = [], []
    for process in processes:
        trees.append(tree := process.stacks)
        pids.append(process.file.metadata.pid)
        indices.append(process.index)
        for name, column in texts.items():
            words = {"kind": kinds, "owner": owners}.get(name, tree.texts)
            column.add(words, getattr(tree, name), slice(1, None))
    sizes = [len(tree) - 1 for tree in trees]
    columns = {
        "frame_id": _numbers([np.arange(1, len(tree)) for tree in trees]),
        "parent_id": _numbers([tree.parent[1:] for tree in trees]),
        **{name: texts[name].finished() for name in ("kind", "name", "file")},
        "line": _numbers([tree.line[1:] for tree in trees]),
        **{name: texts[name].finished() for name in ("detail", "owner")},
        "begins_call": pa.chunked_array([tree.begins_call[1:] for tree in trees], pa.bool_()),
        "pid": np.repeat(np.array(pids, np.int32), sizes),
        "process": np.repeat(np.array(indices, np.int32), sizes),
    }
    return pa.table(columns)
