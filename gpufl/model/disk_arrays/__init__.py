"""Keeps long arrays in temporary files, so that memory does not grow with the capture.

A DiskArray is indexed, searched and computed with as any array is. It then reads or writes a piece
of its file at a time, and no page of the file enters the process. Whatever else numpy does with it
goes through a mapping of the file: that gives the right result, but takes the array's memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpufl.model.arrays import Array, split
from gpufl.model.disk_arrays.scratch import ScratchFile, scratch_file

LONG_ROWS = 1 << 20  # An array of more rows is kept on the disk.
PIECE_ROWS = 1 << 18
ZONE_ROWS = 1 << 15  # Rows that lie far apart are read by the zones that they are in.
_SPARSEST = 8  # Rows are read as one span if that has at most so many for each one wanted.
_REDUCTIONS = (np.minimum, np.maximum, np.add, np.logical_or, np.logical_and)


def is_long(rows: int) -> bool:
    return rows > LONG_ROWS


def long_zeros(rows: int, dtype: np.typing.DTypeLike) -> Array:
    """Return zeros, on the disk if they are many and it has room.

    Write them only with `array[rows] = values`.
    """
    if not is_long(rows) or not (file := scratch_file(rows * np.dtype(dtype).itemsize)):
        return np.zeros(rows, dtype)
    array = file.mapped.view(dtype).view(DiskArray)
    array.file = file
    return array


def _pieces(rows: int) -> Iterator[slice]:
    step = min(PIECE_ROWS, LONG_ROWS)
    return (slice(at, min(at + step, rows)) for at in range(0, rows, step))


def _pieced(function: Callable[[slice], Array], rows: int) -> Array:
    """Return an array with a value for each row, which `function` computes for each piece."""
    values = long_zeros(rows, function(slice(0, 0)).dtype)
    for piece in _pieces(rows):
        values[piece] = function(piece)
    return values


class _Span(NamedTuple):
    """Neighbouring rows, which are read or written at once for the sake of some of them."""

    first: int
    stop: int
    places: Array | slice  # Which of the indices lie in it.
    rows: Array  # Those indices, counted from `first`.


def _spans(at: Array, rows: int, mode: str) -> Iterator[_Span]:
    """Divide some indices among spans. `mode` is that of take()."""
    at = at.astype(np.intp, casting="same_kind", copy=False)
    low, high = int(at.min()), int(at.max())
    reach = min(_SPARSEST * len(at), 2 * PIECE_ROWS)
    if low < 0 or high >= rows:
        if mode == "raise" and (low < -rows or high >= rows):
            raise IndexError(f"An index is out of bounds for {rows} rows.")
        yield from _spans(at.clip(0, rows - 1) if mode == "clip" else at % rows, rows, mode)
    elif high - low < reach:
        yield _Span(low, high + 1, slice(None), at - low)
    else:
        # Most often nearly all the rows lie together, and those need no sort.
        is_near = np.abs(at - at[len(at) // 2]) < reach // 2
        far = np.flatnonzero(~is_near)
        by_zone = (far.take(own) for _, own in split(at.take(far) // ZONE_ROWS))
        for places in (np.flatnonzero(is_near), *by_zone):
            low = int((own := at.take(places)).min())
            yield _Span(low, int(own.max()) + 1, places, own - low)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class DiskArray(np.ndarray[Any, np.dtype[Any]]):
    """A short slice of it is a read-only copy, and a long one is a view."""

    file: ScratchFile | None = None  # numpy also gives this class to copies, which have none.
    _offset = 0
    _fences: Array | None = None  # The first value of each zone, once it has been searched.

    def __array_finalize__(self, source: object, /) -> None:
        if isinstance(source, DiskArray) and (file := source.file):
            offset = _address(self) - _address(file.mapped)
            if 0 <= offset < len(file.mapped):
                self.file, self._offset = file, offset

    @property
    def _stored(self) -> ScratchFile | None:
        """The file, if this array is an unbroken run of it."""
        return self.file if self.strides == (self.itemsize,) else None

    def _read(self, first: int, stop: int) -> Array:
        assert self.file
        size = max(min(stop, len(self)) - first, 0) * self.itemsize
        return np.frombuffer(self.file.read(self._offset + first * self.itemsize, size), self.dtype)

    def _write(self, first: int, values: Array) -> None:
        assert self.file
        values = np.ascontiguousarray(values, self.dtype)
        self.file.write(self._offset + first * self.itemsize, values)

    def __getitem__(self, key: Any) -> Any:
        if not self._stored:
            return np.asarray(self)[key]
        if isinstance(key, slice):
            first, stop, step = key.indices(len(self))
            if step != 1:
                return self.take(np.arange(first, stop, step))
            return super().__getitem__(key) if is_long(stop - first) else self._read(first, stop)
        if isinstance(key, int | np.integer):
            at = range(len(self))[key]
            return self._read(at, at + 1)[0]
        if not isinstance(key, np.ndarray | list):
            return np.asarray(self)[key]
        if (key := np.asanyarray(key)).dtype != np.bool_:
            return self.take(key)
        values, done = long_zeros(int(key.sum()), self.dtype), 0
        for piece in _pieces(len(self)):
            if (mask := key[piece]).any():
                chosen = self[piece][mask]
                values[done : (done := done + len(chosen))] = chosen
        return values

    def __setitem__(self, key: Any, values: Any) -> None:
        self._fences = None
        if not self._stored:
            np.asarray(self)[key] = values
        elif isinstance(key, slice):
            run = range(len(self))[key]
            assert run.step == 1
            for piece in _pieces(len(run)):
                own = values[piece] if np.ndim(values) else values
                self._write(run[piece.start], np.broadcast_to(own, len(run[piece])))
        else:
            self._alter(np.put, key, values)

    def _alter(self, change: Callable[[Array, Array, Any], None], at: Any, values: Any) -> None:
        """Do what `change(array, at, values)` does to an array in memory."""
        assert self.file
        if (at := np.atleast_1d(at)).dtype == np.bool_:
            at = np.flatnonzero(at)
        for piece in _pieces(len(at)):
            own = values[piece] if np.ndim(values) else values
            for span in _spans(at[piece], len(self), "raise"):
                with self.file.lock:
                    stored = self._read(span.first, span.stop).copy()
                    change(stored, span.rows, own[span.places] if np.ndim(own) else own)
                    self._write(span.first, stored)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        at = np.asanyarray(indices)
        if not self._stored or out is not None:
            return np.asarray(self).take(at, axis, out, mode)
        if at.ndim != 1:
            return self.take(at.ravel(), mode=mode).reshape(at.shape)[()]
        if is_long(len(at)):
            return _pieced(lambda piece: self.take(at[piece], mode=mode), len(at))
        values = np.empty(len(at), self.dtype)
        for span in _spans(at, len(self), mode) if len(at) else ():
            found = self._read(span.first, span.stop).take(span.rows)
            if len(found) == len(at):
                return found
            values[span.places] = found
        return values

    def searchsorted(self, v: Any, side: Any = "left", sorter: Any = None) -> Any:
        points = np.asanyarray(v)
        if not self._stored or sorter is not None:
            return np.asarray(self).searchsorted(points, side, sorter)
        if points.ndim != 1:
            return self.searchsorted(points.ravel(), side).reshape(points.shape)[()]
        if is_long(len(points)):
            return _pieced(lambda piece: self.searchsorted(points[piece], side), len(points))
        if (fences := self._fences) is None:
            fences = self._fences = self[ZONE_ROWS::ZONE_ROWS]
        found = np.empty(len(points), np.intp)
        for zone, own in split(fences.searchsorted(points, side)):
            first = zone * ZONE_ROWS
            found[own] = first + self._read(first, first + ZONE_ROWS).searchsorted(
                points[own], side
            )
        return found

    def astype(self, dtype: Any, *more: Any, **named: Any) -> Any:
        if not self._stored:
            return np.asarray(self).astype(dtype, *more, **named)
        if self.dtype == dtype and not named.get("copy", True):
            return self
        return _pieced(lambda piece: self[piece].astype(dtype, *more, **named), len(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if self._stored and method == "at" and inputs[0] is self:
            return self._alter(ufunc.at, *inputs[1:])
        if self._stored and method == "reduce" and ufunc in _REDUCTIONS and inputs[0] is self:
            if named.get("where", True) is True and not named.get("keepdims"):
                dtype = named.get("dtype")
                parts = [ufunc.reduce(self[piece], dtype=dtype) for piece in _pieces(len(self))]
                return ufunc.reduce(np.array(parts), **named)
        elif (
            self._stored
            and (method, ufunc.nout, ufunc.signature) == ("__call__", 1, None)
            and "where" not in named
            and all(np.shape(each) in ((), self.shape) for each in inputs)
        ):
            (out,) = named.pop("out", (None,))

            def of_piece(piece: slice) -> Any:
                return ufunc(*(e[piece] if np.ndim(e) else e for e in inputs), **named)

            if out is None:
                return _pieced(of_piece, len(self))
            for piece in _pieces(len(self)):
                out[piece] = of_piece(piece)
            return out

        def plain(each: Any) -> Any:
            if isinstance(each, tuple):
                return tuple(map(plain, each))
            return np.asarray(each) if isinstance(each, DiskArray) else each

        return getattr(ufunc, method)(*plain(inputs), **{k: plain(v) for k, v in named.items()})
