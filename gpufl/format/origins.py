"""Reads a capture's `origins/`: the source that generated lines and addresses stand for."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from gpufl.errors import CaptureFormatError
from gpufl.format.cubins import read_checked, stored_files
from gpufl.format.file_names import ORIGINS
from gpufl.format.folder import USE_ORIGINAL
from gpufl.format.metadata import InvalidError, parse_object, typed
from gpufl.format.writing.origins import MAX_FILE_BYTES, MAX_FRAMES, MAX_TEXT
from gpufl.model.wording import shown

NAME = re.compile(r"[0-9a-f]{32}-([0-9a-f]{8})\.json")

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class OriginFrame(msgspec.Struct, array_like=True, frozen=True):
    kind: _Text
    name: _Text
    file: _Text
    line: _Number
    detail: _Text


class _Entry(msgspec.Struct):
    file: _Text
    line: _Number
    frames: Annotated[list[_Number], msgspec.Meta(max_length=MAX_FRAMES)]
    detail: _Text = ""
    caller: tuple[_Text, _Text, _Text] | None = None


class _File(msgspec.Struct):
    frames: list[OriginFrame]
    origins: list[_Entry]


ByCaller = dict[tuple[str, str, str] | None, tuple[OriginFrame, ...]]


@dataclass(eq=False)
class Origins:
    # The key is a stored frame's file, line and detail.
    frames: dict[tuple[str, int, str], ByCaller] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # The files that those keys name.
    damage: list[str] = field(default_factory=list)  # Each file left out has a sentence here.


def read_origins(directory: Path) -> Origins:
    """Return the origins in one directory. A frame with two different ones gets no line."""
    origins = Origins()
    for name, path in stored_files([directory], ORIGINS, NAME):
        try:
            stored = _read(path, int(name[1], 16))
        except CaptureFormatError as error:
            origins.damage.append(str(error))
            continue
        for entry in stored.origins:
            frames = tuple(stored.frames[number] for number in entry.frames)
            origins.files.add(entry.file)
            by_caller = origins.frames.setdefault((entry.file, entry.line, entry.detail), {})
            if by_caller.setdefault(entry.caller, frames) != frames:
                by_caller[entry.caller] = tuple(each for each in frames if each.kind == "backward")
    return origins


def _read(path: Path, checksum: int) -> _File:
    try:
        stored = typed(parse_object(read_checked(path, checksum, MAX_FILE_BYTES)), _File)
        if any(max(each.frames, default=-1) >= len(stored.frames) for each in stored.origins):
            raise InvalidError("it refers to a frame that it lacks")
    except InvalidError as error:
        raise CaptureFormatError(f"{shown(path)} is damaged: {error}. {USE_ORIGINAL}") from None
    return stored
