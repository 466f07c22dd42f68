"""Assembles the bytes of many rows from pieces that repeat and numbers of a fixed width.

All rows' pieces are copied by one `take` of Arrow's, with blanks for the numbers, and numpy then
writes the numbers into those blanks. So each byte is copied once, and no Python runs for a row.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import BinaryIO, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.exporters.byte_columns import Bytes, as_column, column_of, end_to_end, join
from gpufl.model.arrays import Array

_RUN_BYTES = 2 << 20  # Rows are assembled in runs of about this size, which stay in the cache.
_MOST_OPTIONS = 1 << 16
_ROWS_FOR_OPTION = 8  # Copying an option takes as long as choosing it in about so many rows.
_BATCHES_AHEAD, _RUNS_AHEAD = 6, 8

_Item = TypeVar("_Item")


@dataclass
class Choice:
    """Each row has one of the options."""

    options: pa.Array  # A column of BINARY without nulls.
    index: Array

    @classmethod
    def each(cls, column: pa.Array) -> Choice:
        """Return the choice in which each row has its own entry of a column."""
        return cls(column, np.arange(len(column)))

    @cached_property
    def sizes(self) -> Array:
        first = self.options.offset
        offsets = np.frombuffer(self.options.buffers()[1], np.int64)
        sizes: Array = np.diff(offsets[first : first + len(self.options) + 1]).take(self.index)
        return sizes


@dataclass
class Numbers:
    """Each row has a number of `width` bytes."""

    values: Array
    width: int
    # Given those two, this returns a row of at least that many bytes for each value, whose end it
    # fills.
    spell: Callable[[Array, int], Array]


@dataclass
class Overwrite:
    """These bytes take no room, and replace those that follow."""

    text: bytes


@dataclass
class Only:
    """The rows outside the mask lack these parts."""

    mask: Array
    parts: Sequence[Part]


Part: TypeAlias = bytes | Choice | Numbers | Overwrite | Only


def only(mask: Array, parts: Callable[[], Sequence[Part]]) -> Sequence[Part]:
    """Return parts for the rows of a mask. They are made only if some row needs them."""
    if not mask.any():
        return ()
    return parts() if mask.all() else [Only(mask, parts())]


def sizes_of(parts: Iterable[Part], rows: int) -> Array:
    """Return how many bytes the parts take in each row."""
    sizes, fixed = np.zeros(rows, np.int64), 0
    for part in parts:
        match part:
            case bytes():
                fixed += len(part)
            case Numbers():
                fixed += part.width
            case Choice():
                sizes += part.sizes
            case Only():
                sizes += sizes_of(part.parts, rows) * part.mask
    sizes += fixed
    return sizes


class Options:
    """Makes the bytes for a key when it is first chosen, and keeps those of recent keys."""

    def __init__(self) -> None:
        self._made = column_of([])
        self._place = np.zeros(0, np.int32)  # Each key's index into those, or -1.

    def choose(self, keys: Array, make: Callable[[Array], pa.Array]) -> Choice:
        """`make` returns the bytes for each of some ascending keys."""
        if (more := int(keys.max()) + 1 - len(self._place)) > 0:
            self._place = np.append(self._place, np.full(more, -1, np.int32))
        if len(self._made) > _MOST_OPTIONS:
            self._made, self._place[:] = column_of([]), -1
        if (index := self._place.take(keys)).min() < 0:
            new = np.flatnonzero(np.bincount(keys[index < 0]))
            self._place[new] = np.arange(len(self._made), len(self._made) + len(new))
            self._made = pa.concat_arrays([self._made, make(new)])
            index = self._place.take(keys)
        return Choice(self._made, index)


@dataclass
class Batch:
    """So many rows, each of which consists of these parts."""

    rows: int
    parts: Sequence[Part]


@dataclass
class _Blank:
    """Where some rows get a number."""

    rows: Array | slice
    offset: Array  # From the start of each such row.
    values: Array  # They have the size of the blank.


@dataclass
class _Piece:
    """A choice, with some bytes around each option. Rows outside the mask have nothing."""

    options: Bytes
    index: Array | int
    mask: Array | None
    before: bytes = b""
    after: bytes = b""


class _Assembly:
    """The pieces of a batch's rows, and their blanks."""

    def __init__(self, batch: Batch) -> None:
        self._pieces: list[_Piece] = []
        self._blanks: list[_Blank] = []
        self._sizes = np.zeros(batch.rows, np.int64)  # Those of the rows so far.
        self._add(batch.parts, None)

    def _add(self, parts: Sequence[Part], mask: Array | None) -> None:
        """Each piece takes time, so bytes and blanks join a neighbour that has few options."""
        rows, text = slice(None) if mask is None else np.flatnonzero(mask), b""
        for part in parts:
            match part:
                case bytes():
                    text += part
                case Numbers(values, width, spell):
                    spelled = spell(values[rows], width).view(np.uint8)[:, -width:]
                    self._add_blank(rows, len(text), spelled.view(f"V{width}")[:, 0])
                    text += bytes(width)
                case Overwrite(over):
                    self._add_blank(rows, len(text), np.frombuffer(over, f"V{len(over)}"))
                case Choice(options, index):
                    if not self._are_few(options):
                        text = self._add_text(text, mask)
                    self._pieces.append(_Piece(options, index, mask, before=text))
                    self._grow(part.sizes + len(text), mask)
                    text = b""
                case Only(inner, more):
                    text = self._add_text(text, mask)
                    self._add(more, inner if mask is None else inner & mask)
        self._add_text(text, mask)

    def _are_few(self, options: Bytes) -> bool:
        return isinstance(options, bytes) or len(options) * _ROWS_FOR_OPTION <= len(self._sizes)

    def _grow(self, sizes: Array | int, mask: Array | None) -> None:
        self._sizes += sizes if mask is None else sizes * mask

    def _add_blank(self, rows: Array | slice, offset: int, values: Array) -> None:
        offsets = self._sizes[rows] + offset
        self._blanks.append(_Blank(rows, offsets, np.broadcast_to(values, offsets.shape)))

    def _add_text(self, text: bytes, mask: Array | None) -> bytes:
        if text:
            last = self._pieces[-1] if self._pieces else None
            if last and last.mask is mask and self._are_few(last.options):
                last.after += text
            else:
                self._pieces.append(_Piece(text, 0, mask))
            self._grow(len(text), mask)
        return b""

    def _chosen(self) -> tuple[pa.Array, Array]:
        """Return all options, of which the first is empty, and each row's indices into them."""
        options, count = [column_of([b""])], 1
        chosen = np.empty((len(self._pieces), len(self._sizes)), np.int32)
        for own, piece in zip(chosen, self._pieces, strict=True):
            np.add(piece.index, count, out=own, casting="unsafe")
            if piece.mask is not None:
                own *= piece.mask
            options.append(as_column(join(piece.before, piece.options, piece.after), 1))
            count += len(options[-1])
        return pa.concat_arrays(options), chosen.T

    def runs(self) -> Iterator[memoryview]:
        options, chosen = self._chosen()
        starts = np.append(0, np.cumsum(self._sizes))
        cuts = np.searchsorted(starts, np.arange(0, starts[-1], _RUN_BYTES))
        cuts = np.unique(np.append(cuts, len(self._sizes)))
        for blank in self._blanks:
            blank.offset += starts[:-1][blank.rows]
        edges = [np.searchsorted(each.offset, starts[cuts]).tolist() for each in self._blanks]
        for at, (first, stop) in enumerate(pairwise(cuts.tolist())):
            run = end_to_end(pc.take(options, chosen[first:stop].ravel(), boundscheck=False))
            for blank, own in zip(self._blanks, edges, strict=True):
                if own[at] < own[at + 1]:
                    some, kind = slice(own[at], own[at + 1]), blank.values.dtype
                    # This array has an entry that begins at each byte.
                    anywhere: Array = np.ndarray(len(run) + 1 - kind.itemsize, kind, run, 0, (1,))
                    anywhere[blank.offset[some] - starts[first]] = blank.values[some]
            yield run


Content: TypeAlias = bytes | memoryview | Batch


def write_contents(stream: BinaryIO, contents: Iterator[Content]) -> None:
    """Write bytes and batches in order. Making, assembling and writing them go on side by side."""

    def assembled() -> Iterator[bytes | memoryview]:
        for each in _ahead(contents, _BATCHES_AHEAD):
            yield from _Assembly(each).runs() if isinstance(each, Batch) else [each]

    stream.writelines(_ahead(assembled(), _RUNS_AHEAD))


def _ahead(items: Iterator[_Item], count: int) -> Iterator[_Item]:
    """Yield the items, which another thread draws up to `count` in advance."""
    thread = ThreadPoolExecutor(1)
    try:
        drawn = deque(thread.submit(next, items, None) for _ in range(count))
        while (item := drawn.popleft().result()) is not None:
            drawn.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def scattered(rows: int, columns: Sequence[tuple[Array, pa.Array]]) -> Sequence[Part]:
    """Take the positions of some rows with their bytes, and give the other rows nothing."""
    if not columns:
        return ()
    index, done = np.zeros(rows, np.int32), 1
    for positions, column in columns:
        index[positions] = np.arange(done, done + len(column))
        done += len(column)
    options = [column_of([b""]), *(column for _, column in columns)]
    return [Choice(pa.concat_arrays(options), index)]
