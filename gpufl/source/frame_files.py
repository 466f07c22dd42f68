"""The names in `sources/` of the files that frames name. docs/format.md describes them."""

from __future__ import annotations

import enum
import hashlib
import re
import zlib


class Omission(enum.Enum):
    """Why recording kept no copy. An empty file with the name as its extension says so."""

    changed = (
        "{} was changed after the program had been built or started, so it may not be what ran. "
        "Capture again."
    )
    large = "{} did not fit in the capture. Look its lines up in an editor."
    unreadable = "{} was missing or was no source file when recording tried to copy it."


STORED_NAME = re.compile(
    rf"([0-9a-f]{{32}})-([0-9a-f]{{8}})\.(txt|{'|'.join(Omission.__members__)})"
)


def key_of(file: str) -> str:
    # A path that is not UTF-8 is spelled as the reader spells the strings of a process's file.
    spelled = file.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return hashlib.sha256(f"frames {spelled}".encode()).hexdigest()[:32]


def stored_name(file: str, content: bytes | Omission) -> str:
    """Return the name for a file's text, or for the reason why it is missing."""
    if isinstance(content, Omission):
        return f"{key_of(file)}-00000000.{content.name}"
    return f"{key_of(file)}-{zlib.crc32(content):08x}.txt"
