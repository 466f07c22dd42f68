"""Joins directories, so that copies count once and each run has its files."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpufl.format.capture_file import CaptureFile
from gpufl.format.manifest import Manifest


@dataclass
class Contents:
    """What one directory holds."""

    manifests: list[Manifest] = field(default_factory=list)
    files: list[CaptureFile] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)  # The reason, by the file's name.


@dataclass
class _Launch:
    manifest: Manifest
    files: set[CaptureFile]

    def is_copy_of(self, other: _Launch) -> bool:
        """Compare two launches with the same plan and id. With no id, files or pids decide."""
        if self.manifest.launcher.launch is not None:
            return True
        alike = self.manifest.runs == other.manifest.runs
        if self.files & other.files:
            return alike or self.manifest.path.name == other.manifest.path.name
        has_pids = any(run.events for run in self.manifest.runs)
        return alike and (has_pids or self.files == other.files)


def merge(directories: Sequence[Contents]) -> tuple[list[Manifest], list[CaptureFile]]:
    """Return one copy of each manifest and of each file, and give each run its files."""
    best = _best_copies(directories)
    files = sorted(dict.fromkeys(best.values()), key=_sort_key)
    positions = {file: position for position, file in enumerate(files)}

    launches: list[_Launch] = []
    by_plan: dict[str, list[_Launch]] = defaultdict(list)
    for directory in directories:
        owned: dict[str | None, set[CaptureFile]] = defaultdict(set)
        for file in directory.files:
            owned[file.metadata.launch].add(best[file])
        for manifest in directory.manifests:
            launcher = manifest.launcher
            launch = _Launch(manifest, set(owned[launcher.launch]))
            plan = [launcher.launch, launcher.command, [run.passes for run in manifest.runs]]
            similar = by_plan[json.dumps(plan)]
            if original := next(filter(launch.is_copy_of, similar), None):
                original.manifest = max(original.manifest, manifest, key=_progress)
                original.files |= launch.files
            else:
                similar.append(launch)
                launches.append(launch)

    for launch in launches:
        for file in sorted(launch.files, key=positions.__getitem__):
            if file.metadata.run < len(launch.manifest.runs):
                launch.manifest.runs[file.metadata.run].files.append(file)
    return [launch.manifest for launch in launches], files


def _best_copies(directories: Sequence[Contents]) -> dict[CaptureFile, CaptureFile]:
    """Map each file to the fullest of its copies, which are the files with the same header."""
    files = [file for directory in directories for file in directory.files]
    runs = (run for each in directories for manifest in each.manifests for run in manifest.runs)
    named = {event.file for run in runs for event in run.events}

    def fullness(file: CaptureFile) -> tuple[int, ...]:
        whole = file.closed and not file.damage and not file.unreadable_bytes
        counts = file.row_counts.items()
        row_bytes = sum(count * file.layouts[name].dtype.itemsize for name, count in counts)
        return whole, row_bytes, file.closed, file.note_count, file.name in named

    copies = defaultdict(list)
    for file in sorted(files, key=lambda file: (file.closed, -len(file.name))):
        copies[file.header_digest].append(file)
    kept = ((group, max(reversed(group), key=fullness)) for group in copies.values())
    return {file: best for group, best in kept for file in group}


def _sort_key(file: CaptureFile) -> tuple[int, str, int]:
    return file.metadata.run, file.metadata.host or "", file.metadata.pid


def _progress(manifest: Manifest) -> int:
    """Return how far a launch had got, since one copy may have been made while it ran."""
    return sum(
        run.started + (run.exit_status is not None) + len(run.events) for run in manifest.runs
    )
