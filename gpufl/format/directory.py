"""Reads the manifests and process files of one or more directories as one capture."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from gpufl.errors import CaptureFormatError
from gpufl.format.capture_file import CaptureFile, StringTable
from gpufl.format.cubins import StoredCubins
from gpufl.format.decoding.kept_tables import make_slots
from gpufl.format.file_names import (
    FILE_PATTERN,
    MANIFEST,
    is_capture_file,
    is_manifest,
    is_process_file,
)
from gpufl.format.file_reader import find_parts, read_file
from gpufl.format.folder import (
    USE_ORIGINAL,
    NewerFormatError,
    NoCaptureError,
    holds_capture,
    list_names,
)
from gpufl.format.locating import Located, locate
from gpufl.format.manifest import Run, add_telemetry, read_manifest
from gpufl.format.merge import Contents, merge
from gpufl.format.origins import Origins, read_origins
from gpufl.format.telemetry import Track, find_tracks
from gpufl.model.arrays import Array, has_times
from gpufl.model.names.demangling import decode, demangle_all
from gpufl.model.wording import shown
from gpufl.model.workers import cores, in_processes

# Reading gives a file, or the reason why it cannot be read, or None for one of another launch.
Outcome = CaptureFile | str | None

# With workers, the rows are read twice. That pays once all but the largest file amount to this.
_WORTH_WORKERS_BYTES = 16 << 20
_BYTES_AS_SLOW_AS_A_FILE = 512 << 10  # Even an empty file costs as much time as so many bytes.
# All workers together may take this much memory, or this share of a larger job's files.
_WORKERS_BYTES, _WORKERS_SHARE = 330 << 20, 0.3
# A worker takes some memory of its own, and five times its file until the rows go to the disk.
_IDLE_WORKER_BYTES, _MOST_ROW_BYTES = 20 << 20, 110 << 20


def read_files(
    parts_by_path: Mapping[Path, Mapping[int, str]], launch: str | None, in_workers: bool
) -> tuple[dict[Path, Outcome], int]:
    """Return the outcome for each file, and how many workers should go on to analyze them."""
    sizes = _sizes(parts_by_path) if in_workers else []
    hold = sum(sizes) - max(sizes, default=0) < _WORTH_WORKERS_BYTES or not sizes
    readers, workers = (1, 1) if hold else _worker_counts(sizes)
    slots = {} if hold else make_slots(dict(zip(parts_by_path, sizes, strict=True)))

    def read(path: Path) -> Outcome:
        try:
            return read_file(path, parts_by_path[path], launch, hold, slots.get(path))
        except NewerFormatError:
            raise
        except CaptureFormatError as error:
            return str(error)

    found, paths = {}, list(parts_by_path)
    strings: dict[bytes, bytes] = {}
    previous = None
    for path, file in zip(paths, in_processes(read, paths, readers), strict=True):
        found[path] = file
        # Ranks have the same strings and layouts, and a thousand copies would add up.
        if isinstance(file, CaptureFile):
            file.slot = slots.get(path)
            file.strings = list(map(strings.setdefault, file.strings, file.strings))
            if previous and previous.layouts == file.layouts:
                file.layouts = previous.layouts
            previous = file
    return found, workers


def _sizes(parts_by_path: Mapping[Path, Mapping[int, str]]) -> list[int]:
    sizes = []
    for path, parts in parts_by_path.items():
        sizes.append(_BYTES_AS_SLOW_AS_A_FILE)
        for each in (path, *map(path.with_name, parts.values())):
            with contextlib.suppress(OSError):
                sizes[-1] += each.lstat().st_size
    return sizes


def _worker_counts(sizes: Sequence[int]) -> tuple[int, int]:
    """Return how many workers may read the files, and how many may analyze them."""
    # The workers hold the largest files at worst. Reading takes about half of what analysis does.
    largest = np.sort(sizes)[::-1][: cores()]
    needed = np.cumsum(_IDLE_WORKER_BYTES + np.minimum(5 * largest, _MOST_ROW_BYTES))
    allowed = 2 * _WORKERS_BYTES, max(_WORKERS_BYTES, _WORKERS_SHARE * sum(sizes))
    readers, workers = np.searchsorted(needed, allowed, "right").tolist()
    return readers, workers


@dataclass
class StoredCapture:
    """A capture that has been read: its launchers' runs, and its processes' files."""

    command: list[str] | None = None  # This comes from the first manifest.
    runs: list[Run] = field(default_factory=list)
    files: list[CaptureFile] = field(default_factory=list)  # They are ordered by run, host and pid.
    unreadable: list[str] = field(default_factory=list)  # Each thing left out has a sentence here.
    own_share: bool = False  # Only the ranks that its own launchers started are expected.
    directories: list[Path] = field(default_factory=list)
    source_dirs: list[Path] = field(default_factory=list)  # Source files are also sought in these.
    workers: int = 1  # So many processes may be forked to work on the files.
    located: Located = field(default_factory=Located)  # This keeps unpacked archives on the disk.

    @property
    def is_imported(self) -> bool:
        """Whether all of it comes from the files of other profilers."""
        return bool(self.files) and all(file.metadata.imported for file in self.files)

    @cached_property
    def texts(self) -> StringTable:
        """The strings of all files, as they were stored."""
        return StringTable(self.files, lambda strings: map(decode, strings))

    @cached_property
    def names(self) -> StringTable:
        """The same strings, with symbols demangled. Their codes differ from those of `texts`."""
        return StringTable(self.files, demangle_all)

    @cached_property
    def tracks(self) -> list[Track]:
        """The telemetry of each process on each of its devices, in that order."""
        found = find_tracks(self.runs, self.files)
        return sorted(found, key=lambda track: (track.process, track.device))

    @cached_property
    def pauses_of_ranks(self) -> tuple[Array, Array]:
        """The starts and the ends of all ranks' pauses, each sorted by itself."""
        tables = (f.tables.get("pauses") for f in self.files if f.metadata.rank is not None)
        times = [np.empty((2, 0), np.int64), *(np.stack(rows.times()) for rows in tables if rows)]
        start, end = np.concatenate(times, axis=1)
        lasts = has_times(start, end) & (start < end)
        return np.sort(start[lasts]), np.sort(end[lasts])

    @cached_property
    def origins(self) -> dict[Path, Origins]:
        """Each directory has its own, since the same generated file can stand for other lines."""
        return {directory: read_origins(directory) for directory in self.directories}

    @cached_property
    def stored_cubins(self) -> StoredCubins:
        return StoredCubins(self.directories)

    def cubin(self, crc: int, symbol: str | None = None) -> bytes | None:
        """Return None if it was not stored. Raise CaptureFormatError if damaged or ambiguous."""
        return self.stored_cubins.find(crc, symbol)

    def cubins(self, crc: int, symbol: str) -> Iterator[bytes]:
        """Yield each stored cubin that has this checksum and may have this kernel."""
        return self.stored_cubins.images(crc, symbol)


def read_directories(
    paths: Sequence[Path], launch: str | None = None, in_workers: bool = False
) -> StoredCapture:
    """Read and merge captures. With `launch`, keep only the manifest and files of that launch.

    With `in_workers`, a large job is read by forked processes, and most of its rows are left on
    the disk. Its directories must then stay where they are while the capture is in use.
    """
    if not paths:
        raise CaptureFormatError("No capture was given. Name at least one directory.")
    return read_located(locate(paths), launch, in_workers)


def read_located(located: Located, launch: str | None, in_workers: bool) -> StoredCapture:
    """Do what read_directories() does, for directories that have been found."""
    listed: dict[str, tuple[Path, list[str]]] = {}
    for path in located.directories:
        names = list_names(path)
        listed.setdefault(os.path.realpath(path), (path, names))
    # The manifests are read first, so that whatever they say of a live launch is in its files too.
    directories = [_read_manifests(path, names) for path, names in listed.values()]
    wanted = {
        path / name: parts.get(name, {})
        for path, names in listed.values()
        for parts in [find_parts(names)]
        for name in names
        if is_process_file(name)
    }
    found, workers = read_files(wanted, launch, in_workers)
    for contents, (path, names) in zip(directories, listed.values(), strict=True):
        if not _add_files(contents, path, names, found):
            raise _refusal(path, located.directories[path], names, contents)
        contents.manifests = [
            each for each in contents.manifests if launch in (None, each.launcher.launch)
        ]
    manifests, files = merge(directories)
    names_in = {path: set(names) for path, names in listed.values()}
    for manifest in manifests:
        add_telemetry(manifest, names_in[manifest.path.parent])
    runs = [run for manifest in manifests for run in manifest.runs]
    if not runs and not files:
        first = next(iter(located.directories.values()))
        raise NoCaptureError(first, f"it has nothing of launch {launch}.")

    # An unreadable file may be another launch's, whose header is only now being written.
    named = {event.file for run in runs for event in run.events}
    unreadable = [
        why
        for directory in directories
        for name, why in directory.unreadable.items()
        if launch is None or not runs or name in named
    ]
    unreadable += [loss for file in files for loss in file.damage]
    command = manifests[0].launcher.command if manifests else None
    own_share = launch is not None
    places = [path for path, _ in listed.values()]
    return StoredCapture(
        command, runs, files, unreadable, own_share, places, workers=workers, located=located
    )


def _manifest_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != MANIFEST, name))


def _read_manifests(path: Path, names: Sequence[str]) -> Contents:
    contents = Contents()
    for name in _manifest_first(filter(is_manifest, names)):
        try:
            contents.manifests.append(read_manifest(path / name))
        except NewerFormatError:
            raise
        except CaptureFormatError as error:
            contents.unreadable[name] = str(error)
    return contents


def _add_files(
    contents: Contents, path: Path, names: Sequence[str], found: Mapping[Path, Outcome]
) -> bool:
    """Add a directory's process files to its contents, and return whether it is a capture."""
    is_capture = any(manifest.runs for manifest in contents.manifests)
    for name in (name for name in names if is_process_file(name)):
        if isinstance(file := found[path / name], str):
            contents.unreadable[name] = file
        else:
            if file:
                file.directory = path
                contents.files.append(file)
            is_capture = True
    contents.unreadable = {
        name: contents.unreadable[name] for name in _manifest_first(contents.unreadable)
    }
    for name in sorted(find_parts(names).keys() - set(names)):
        contents.unreadable[name] = (
            f"{shown(path / name)} is missing, so its parts cannot be read. {USE_ORIGINAL}"
        )
    return is_capture


def _refusal(path: Path, given: Path, names: Sequence[str], found: Contents) -> CaptureFormatError:
    """Return the error that says why a directory is no capture."""
    reasons = list(found.unreadable.values())
    files = [path / name for name in names if is_capture_file(name)]
    if files and not any(os.access(file, os.R_OK, effective_ids=True) for file in files):
        return CaptureFormatError(reasons[0])
    if reasons:
        return NoCaptureError(given, " ".join(reasons[:3]))
    if inner := [shown(each) for each in sorted(path.iterdir()) if holds_capture(each)]:
        more = ", and more" if len(inner) > 3 else ""
        return NoCaptureError(path, f"the captures are inside it ({', '.join(inner[:3])}{more}).")
    return NoCaptureError(path, f"it has no {MANIFEST} and no {FILE_PATTERN} file.")
