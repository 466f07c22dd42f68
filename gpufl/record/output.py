"""The capture directory and its manifest."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpufl.errors import NotReadyError
from gpufl.format.chunks import FORMAT_VERSION
from gpufl.format.file_names import FILE_PATTERN, MANIFEST, belongs_to_capture, is_manifest
from gpufl.format.manifest_writer import write_json
from gpufl.model.ranks import rank_and_size
from gpufl.record.job import Member

# The rank that came first may still be writing its manifest.
_FIRST_MANIFEST_LIMIT_S = 5.0


def read_manifests(directory: Path) -> Iterator[dict[str, Any]]:
    """Unchecked, and without those that are being written."""
    for file in directory.iterdir():
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            if is_manifest(file.name) and file.is_file():
                yield dict(json.loads(file.read_bytes()))


class Output:
    """A directory that this capture has claimed, alone or as a `member` of a job.

    `runs` is what the manifest says of each run, and `details` holds the rest of it.
    """

    def __init__(
        self,
        path: Path,
        plan: Sequence[Sequence[str]],
        command: Sequence[str] | None = None,
        member: Member | None = None,
        windows: str | None = None,
    ) -> None:
        if command:
            from gpufl.model.masking import mask_command

            command = mask_command(command)
        self.launch = os.urandom(8).hex()
        self.member = member
        self.runs: list[dict[str, Any]] = [
            {"passes": passes, "started": False, "exit_status": None, "events": []}
            for passes in plan
        ]
        self.details: dict[str, Any] = {
            "gpufl_format": FORMAT_VERSION,
            "command": command,
            "launch": self.launch,
            "host": os.uname().nodename,
            "windows": windows,
        }
        if member:
            self.details.update(
                job=member.job,
                member=member.name,
                rank=member.rank,
                world_size=member.world_size,
                agent=member.agent,
            )
        try:
            self.path = path.absolute()
            self._created = [each for each in (self.path, *self.path.parents) if not each.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim()
        except FileExistsError:
            raise NotReadyError(
                "output_not_empty",
                f"{path} exists and is not an empty directory, and gpufl never overwrites. "
                f"Choose a new or empty directory.{self._sharing_hint()}",
            ) from None
        except OSError as error:
            raise NotReadyError(
                "output_unwritable",
                f"Cannot write to {path}: {error.strerror}. Choose a writable directory.",
            ) from None

    @property
    def own_part(self) -> str | None:
        """The id that picks this capture out of a shared directory. None if it has its own."""
        return self.launch if self.member else None

    def _claim(self) -> None:
        # Creation is exclusive, so that of two captures that race for a name only one gets it.
        self._manifest = self.path / MANIFEST
        if not any(self.path.iterdir()):
            with contextlib.suppress(FileExistsError):
                return write_json(self._manifest, self._content(), new=True)
        if not self.member:
            raise FileExistsError
        if self._may_join(self.member):
            self._manifest = self.path / f"manifest-{self.member.name}.json"
            with contextlib.suppress(FileExistsError):
                return write_json(self._manifest, self._content(), new=True)
        if not (self.details["command"] and self._is_restart(self.member)):
            raise FileExistsError
        self._manifest = self.path / f"manifest-{self.member.name}-{self.launch}.json"
        write_json(self._manifest, self._content(), new=True)

    def _is_restart(self, member: Member) -> bool:
        """Ranks and ports can change in a restart, but no other job has the same agent."""
        agents = (each.get("agent") for each in read_manifests(self.path))
        return member.agent is not None and member.agent in agents

    def _may_join(self, member: Member) -> bool:
        deadline = time.monotonic() + _FIRST_MANIFEST_LIMIT_S
        while self._manifest.is_file() and time.monotonic() < deadline:
            with contextlib.suppress(ValueError, TypeError):
                first = dict(json.loads(self._manifest.read_bytes()))
                same_job = [first.get("job"), first.get("world_size")] == [
                    member.job,
                    member.world_size,
                ]
                return same_job and first.get("member") != member.name
            time.sleep(0.02)
        return False

    def _sharing_hint(self) -> str:
        if self.member:
            return " Ranks share one only within one job, and each rank once."
        if rank_and_size(os.environ)[0] is None:
            return ""
        return " For the ranks of one job to share it, give them the same --job ID (job=)."

    def _content(self) -> dict[str, Any]:
        return {**self.details, "runs": self.runs}

    def save(self) -> None:
        write_json(self._manifest, self._content())

    def has_files(self) -> bool:
        return any(self.path.glob(FILE_PATTERN))

    def discard(self) -> None:
        """Gives back the directory of a capture that never began, unless others have joined it."""
        with contextlib.suppress(OSError):
            entries = [entry for entry in self.path.iterdir() if belongs_to_capture(entry.name)]
            if sum(is_manifest(entry.name) for entry in entries) > 1:
                return
            for entry in entries:
                entry.unlink()
            for folder in self._created:
                folder.rmdir()
