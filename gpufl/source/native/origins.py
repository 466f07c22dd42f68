"""Finds the source of a run's native frames while its binaries are at hand, and stores it."""

from __future__ import annotations

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from gpufl.errors import CaptureFormatError
from gpufl.format.capture_file import CaptureFile
from gpufl.format.file_reader import find_parts, read_file
from gpufl.format.folder import list_names
from gpufl.format.writing.origins import Origin, SourceFrame, write_origins
from gpufl.model.names.demangling import decode, demangle_all
from gpufl.source.native.debug_lines import Call, calls_at
from gpufl.source.native.functions import KernelFunctions, is_toolkit_symbol, qualified_name
from gpufl.source.native.object_file import ObjectFile
from gpufl.source.native.ownership import (
    TIME_FOR_LINES_S,
    TOOLKIT,
    UNREAD,
    is_runtime_file,
    is_runtime_object,
)

_OBJECTS_AT_ONCE = 4


class _Object(NamedTuple):
    path: bytes
    build_id: str


_Address = tuple[_Object, int]


@dataclass
class _Run:
    """What the files of a run say about its native frames."""

    offsets: dict[_Object, set[int]] = field(default_factory=lambda: defaultdict(set))
    callees: dict[_Address, set[_Address]] = field(default_factory=lambda: defaultdict(set))
    kernels: set[bytes] = field(default_factory=set)
    started_ns: dict[_Object, int] = field(default_factory=dict)  # The first process to run it.

    def add(self, file: CaptureFile) -> None:
        if (frames := file.tables.get("frames")) is None:
            return
        names = ("frame_id", "parent_id", "kind", "file", "detail", "line")
        addresses: dict[int, _Address] = {}
        texts, started_ns = file.strings, file.metadata.realtime_ns or 0
        for own, parent, kind, path, build_id, offset in zip(
            *(frames.values(name).tolist() for name in names), strict=True
        ):
            if texts[kind] == b"native" and offset > 0:
                object_ = _Object(texts[path], decode(texts[build_id]))
                addresses[own] = object_, offset
                self.offsets[object_].add(offset)
                self.started_ns[object_] = min(started_ns, self.started_ns.get(object_, started_ns))
                if parent in addresses:
                    self.callees[addresses[parent]].add(addresses[own])
        if (kernels := file.tables.get("kernels")) is not None:
            self.kernels.update(texts[each] for each in np.unique(kernels.shared("symbol")))


@dataclass
class _Resolved:
    calls: dict[int, list[Call]] = field(default_factory=dict)  # The key is a frame's offset.
    unread: set[int] = field(default_factory=set)  # addr2line did not answer for these.
    modified_ns: int = 0


def store_native_origins(
    directory: Path, files: Sequence[Path], held: Mapping[str, BinaryIO]
) -> dict[str, int]:
    """Store the origins of the files' native frames. It raises no error, as reports tell the gaps.

    `held` has the binaries that were opened during the run, in case a build has replaced them.
    Return each file of the user's that they name, with the time at which its binary was written.
    """
    run, deadline = _Run(), time.monotonic() + TIME_FOR_LINES_S
    for path in files:
        with contextlib.suppress(CaptureFormatError):
            parts = find_parts(list_names(directory)).get(path.name, {})
            if file := read_file(path, parts, launch=None):
                run.add(file)

    def resolve(object_: _Object) -> _Resolved:
        paths = [os.fsdecode(object_.path)]
        if stream := held.get(paths[0]):
            paths.append(f"/proc/{os.readlink('/proc/self')}/fd/{stream.fileno()}")
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                return _resolve(path, object_, run, deadline)
        return _Resolved()

    with ThreadPoolExecutor(_OBJECTS_AT_ONCE) as pool:
        resolved = dict(zip(run.offsets, pool.map(resolve, run.offsets), strict=True))
    with contextlib.suppress(OSError):
        write_origins(directory, _origins(run, resolved))
    return {
        call.file: each.modified_ns
        for each in sorted(resolved.values(), key=lambda each: -each.modified_ns)
        for calls in each.calls.values()
        for call in calls
        if call.line and not is_runtime_file(call.file)
    }


def _resolve(path: str, object_: _Object, run: _Run, deadline: float) -> _Resolved:
    """Raise ValueError unless the file is the one that ran, from the first read to the last."""
    if not os.path.isfile(path):
        raise ValueError("it is gone")
    with open(path, "rb") as stream:
        status, file = os.fstat(stream.fileno()), ObjectFile(stream)
        is_older = status.st_ctime_ns <= run.started_ns[object_]
        if file.build_id != object_.build_id or not (object_.build_id or is_older):
            raise ValueError("it has been rebuilt")
        # A call can end a function or a line, so it is the byte before the return that counts.
        places = sorted(offset - 1 for offset in run.offsets[object_])
        symbols = file.symbols_at(places)
    is_wanted = file.has_debug_information and not is_runtime_object(os.fsdecode(object_.path))
    lines = calls_at(path, places, max(deadline - time.monotonic(), 0)) if is_wanted else {}
    if os.stat(path).st_ctime_ns != status.st_ctime_ns:
        raise ValueError("it has been rebuilt")
    calls = {at + 1: _joined(symbols.get(at), lines.get(at, [])) for at in places}
    unread = {at + 1 for at in places if is_wanted and at not in lines}
    return _Resolved({at: each for at, each in calls.items() if each}, unread, status.st_mtime_ns)


def _joined(symbol: bytes | None, calls: list[Call]) -> list[Call]:
    """Name the outermost call by its symbol, since DWARF leaves out a static function's scopes."""
    if not symbol:
        return calls
    return [calls[0]._replace(symbol=symbol), *calls[1:]] if calls else [Call(symbol)]


def _origins(run: _Run, resolved: dict[_Object, _Resolved]) -> list[Origin]:
    chains = {
        (one, at): calls for one, each in resolved.items() for at, calls in each.calls.items()
    }
    symbols = list({call.symbol for calls in chains.values() for call in calls} | run.kernels)
    names = dict(zip(symbols, demangle_all(symbols), strict=True))
    short_names = {symbol: qualified_name(name) for symbol, name in names.items()}
    kernels = KernelFunctions(names[symbol] for symbol in run.kernels)

    def is_toolkits(call: Call, callees: Sequence[Call]) -> bool:
        name = names[call.symbol]
        if not call.line:
            # A function that calls the driver itself may well bear its kernel's name.
            is_kernel = bool(callees) and kernels.has_signature(name)
            return is_kernel or is_toolkit_symbol(decode(call.symbol))
        return any(kernels.has_stub(name, decode(callee.symbol)) for callee in callees)

    origins = []
    for (object_, offset), calls in chains.items():
        path, frames = os.fsdecode(object_.path), []
        below = [chains.get(each, [Call(b"")])[0] for each in run.callees[object_, offset]]
        for at, call in enumerate(calls):
            detail = UNREAD if offset in resolved[object_].unread else ""
            if is_toolkits(call, calls[at + 1 : at + 2] or below):
                detail = TOOLKIT
            name = short_names[call.symbol]
            frames.append(SourceFrame("source", name, call.file or path, call.line, detail))
        origins.append(Origin(path, offset, tuple(frames), object_.build_id))
    return origins
