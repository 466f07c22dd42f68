"""The names of the files in a capture's directory. See docs/format.md.

Every launch imports this module, so it imports next to nothing.
"""

from __future__ import annotations

from fnmatch import fnmatchcase

MANIFEST = "manifest.json"
FILE_PATTERN = "*.gpufl"
REQUEST = "request.json"
CUBINS = "cubins"
SOURCES = "sources"
ORIGINS = "origins"
SUBFOLDERS = (CUBINS, SOURCES, ORIGINS)


def is_manifest(name: str) -> bool:
    return name == MANIFEST or fnmatchcase(name, "manifest-*.json")


def is_process_file(name: str) -> bool:
    return fnmatchcase(name, FILE_PATTERN)


def is_capture_file(name: str) -> bool:
    """Return whether a file of this name makes its directory a capture."""
    return is_manifest(name) or is_process_file(name)


def belongs_to_capture(name: str) -> bool:
    """Return whether gpufl writes a file of this name at the top of a capture's directory."""
    others = (f"{FILE_PATTERN}.[0-9]*", "run[0-9]*-*.telemetry", REQUEST)
    return is_capture_file(name) or any(fnmatchcase(name, pattern) for pattern in others)


def telemetry_name(launch: str | None, run: int) -> str:
    return f"run{run}-{launch}.telemetry"
