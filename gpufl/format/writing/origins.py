"""Stores the source that frames stand for, in a capture's `origins/`. See docs/format.md.

This module is also loaded into the profiled program, under another name and perhaps by another
Python. So it uses the standard library alone, and its imports are relative.
"""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ..file_names import ORIGINS
from .once import write_once

MAX_FILE_BYTES = 64 << 20
MAX_FRAMES = 256  # Of one origin.
MAX_TEXT = 4096
_ORIGINS_IN_A_FILE = 1000


class SourceFrame(NamedTuple):
    """Its fields mean what those of the table `frames` do."""

    kind: Literal["python", "source", "module", "backward", "compiled"]
    name: str
    file: str = ""
    line: int = 0
    detail: str = ""


class Caller(NamedTuple):
    """A function that was compiled."""

    file: str
    name: str
    # Parts of one function can share generated code. Each is then called from its own FILE:LINE.
    through: str = ""


class Origin(NamedTuple):
    """The source of each stored frame that has this file, line and detail."""

    file: str
    line: int
    frames: tuple[SourceFrame, ...]  # Outermost first.
    detail: str = ""
    # With a caller, `frames` take the place of everything from its frame to this one.
    caller: Caller | None = None


def write_origins(directory: Path, origins: Iterable[Origin]) -> None:
    """Add origins to a capture, or raise OSError.

    A file is named by its content, so ranks that share the directory need no lock, and store equal
    origins once.
    """
    ordered = sorted(set(origins), key=lambda each: (*each[:4], each.caller or ()))
    for start in range(0, len(ordered), _ORIGINS_IN_A_FILE):
        for content in _encoded(ordered[start : start + _ORIGINS_IN_A_FILE]):
            name = f"{hashlib.sha256(content).hexdigest()[:32]}-{zlib.crc32(content):08x}.json"
            write_once(directory / ORIGINS / name, content)


def _encoded(origins: list[Origin]) -> Iterator[bytes]:
    numbers: dict[SourceFrame, int] = {}
    entries = [
        {
            "file": _text(each.file),
            "line": each.line,
            "detail": _text(each.detail),
            "caller": each.caller and list(map(_text, each.caller)),
            "frames": [numbers.setdefault(one, len(numbers)) for one in each.frames[-MAX_FRAMES:]],
        }
        for each in origins
    ]
    frames = [
        [kind, _text(name), _text(file), line, _text(detail)]
        for kind, name, file, line, detail in numbers
    ]
    content = json.dumps({"frames": frames, "origins": entries}, separators=(",", ":")).encode()
    if len(content) <= MAX_FILE_BYTES:
        yield content
    else:  # The limits on frames and texts let any one origin fit.
        yield from _encoded(origins[: len(origins) // 2])
        yield from _encoded(origins[len(origins) // 2 :])


def _text(text: str) -> str:
    """Spell a path that is not UTF-8 as the reader spells the strings of a process's file."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")[:MAX_TEXT]
