"""What a format is asked to export, and its plan: the files to write and the files to remove."""

from __future__ import annotations

import contextlib
import gzip
import pkgutil
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gpufl.engine.selection import SelectedCapture
from gpufl.exporters.formats import Format
from gpufl.exporters.provenance import Provenance, describe_export

Writer = Callable[[BinaryIO], None]

_LONGEST_FIRST_LINE = 1 << 20


@dataclass
class Plan:
    files: dict[str, Writer]  # by name
    # Given a directory and the names about to be written there, this returns the other files of
    # the export that they replace. Those get deleted, so a file counts only if it both has a name
    # that gpufl gives and begins or ends as gpufl writes it.
    outdated: Callable[[Path, Collection[str]], list[Path]] = lambda folder, written: []


class Export:
    """A selection to export. Planning it adds the format's own notices to `about`."""

    def __init__(self, view: SelectedCapture, table: str | None, per_rank: bool) -> None:
        self.view, self.table, self.per_rank = view, table, per_rank
        self.about: Provenance = describe_export(view)

    def plan(self, form: Format) -> Plan:
        planner: Callable[[Export], Plan] = pkgutil.resolve_name(form.planner)
        return planner(self)

    def was_recorded(self, table: str) -> bool:
        """Return whether the capture has "host_calls" or "ranges", or was set to record them."""
        files = self.view.whole.files
        return any(file.metadata.recorded(table) or file.has_rows(table) for file in files)


def plain_files(paths: Iterable[Path]) -> list[Path]:
    """Return the regular files among the paths. gpufl never writes links, so they are left out."""
    # If the directory cannot be read, writing in it fails too, and that error says why.
    with contextlib.suppress(OSError):
        return sorted(path for path in paths if path.is_file() and not path.is_symlink())
    return []


def first_line(path: Path) -> bytes:
    """Return the first line of a plain or gzipped file, or nothing if it cannot be read."""
    with (
        contextlib.suppress(OSError, EOFError, zlib.error),
        gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
    ):
        return file.readline(_LONGEST_FIRST_LINE)
    return b""
