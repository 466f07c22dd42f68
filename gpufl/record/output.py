"""Claims a capture's directory, and writes its manifest.

The ranks of one job may share a directory. They know each other by the variables that torchrun,
mpirun and srun export.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpufl.errors import NotReadyError, UsageError
from gpufl.format.file_names import FILE_PATTERN, MANIFEST, belongs_to_capture, is_manifest
from gpufl.format.writing.manifest import ManifestJson, new_manifest, write_json
from gpufl.model.ranks import parse_number, place_in_job, rank_and_size

# The rank that came first may still be writing its manifest.
_FIRST_MANIFEST_LIMIT_S = 5.0


class Member(NamedTuple):
    """A rank of a job. The members of one `job` may share a directory, each `name` once."""

    job: str
    name: str
    rank: int | None
    world_size: int | None
    agent: str | None = None  # the torchrun that started it, and may start it again


def own_rank_and_size() -> tuple[int | None, int | None]:
    """Return this process's rank and the size of its job, as far as they are known."""
    # The shell of `srun --pty` has the variables of a task. Only its terminal tells the two apart.
    place = place_in_job(os.environ, _has_terminal())
    return (place.rank, place.world_size) if place else (None, None)


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _torchrun_agent() -> str | None:
    """Return a name for the torchrun agent: the random one of its log folder."""
    folder = re.search(r"([^/]+)/attempt_\d+/", os.getenv("TORCHELASTIC_ERROR_FILE", ""))
    return folder[1] if folder else None


def _job_id() -> str | None:
    if (run_id := os.getenv("TORCHELASTIC_RUN_ID", "none")) != "none":
        # People choose this id, and may give the same one to another job.
        others = ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID")
        return " ".join(["torchrun", run_id, *filter(None, map(os.getenv, others))])
    if namespace := os.getenv("PMIX_NAMESPACE"):
        return f"pmix {namespace}"
    if step := os.getenv("SLURM_STEP_ID"):
        requeues = os.getenv("SLURM_RESTART_COUNT", "0")
        return f"slurm {os.getenv('SLURM_JOB_ID')}.{step}.{requeues}"
    return None


def identify(job: str | None) -> Member | None:
    """Return None unless `job` is given, or this is one of several ranks of a job with an id."""
    rank, size = own_rank_and_size()
    if job is not None and rank is None:
        raise UsageError(
            "--job (job=) lets each rank write once, and this process has no rank. Set RANK, to a "
            "different number for each."
        )
    name, agent = f"rank{rank}", _torchrun_agent()
    if job is None and (size or 0) > 1:
        if agent and os.getenv("LOCAL_WORLD_SIZE") == os.getenv("WORLD_SIZE"):
            job = f"torchrun {agent}"
            if restarts := parse_number(os.getenv("TORCHELASTIC_RESTART_COUNT", "")):
                name += f"-restart{restarts}"
        else:
            job = _job_id()
    return None if job is None else Member(job, name, rank, size, agent)


def _read_manifest(file: Path) -> ManifestJson | None:
    """Return None for a manifest that is half written or damaged."""
    import msgspec

    # msgspec's own parser would refuse a command that is not UTF-8.
    with contextlib.suppress(ValueError, RecursionError, msgspec.ValidationError):
        return msgspec.convert(json.loads(file.read_bytes()), ManifestJson)
    return None


def read_manifests(directory: Path) -> list[ManifestJson]:
    """Return what each launcher that shares the directory has written so far."""
    files = (file for file in directory.iterdir() if is_manifest(file.name) and file.is_file())
    return [manifest for file in files if (manifest := _read_manifest(file)) is not None]


def has_ended(manifest: ManifestJson) -> bool:
    """Return whether no launcher is at work on it. capture() and format 1 never write "ended"."""
    return manifest.get("ended", "launch" not in manifest or manifest.get("command") is None)


class Output:
    """A directory that this capture has claimed, alone or as a `member` of a job.

    Whoever changes `manifest`, or `runs` within it, calls save() to write it.
    """

    def __init__(
        self,
        path: Path,
        plan: Sequence[Sequence[str]],
        command: Sequence[str] | None = None,
        member: Member | None = None,
        windows: str | None = None,
    ) -> None:
        self.launch = os.urandom(8).hex()
        self.member = member
        self.manifest = new_manifest(command, plan)
        self.manifest.update(
            {"launch": self.launch, "host": os.uname().nodename, "windows": windows}
        )
        self.runs = self.manifest["runs"]
        if member:
            self.manifest.update({"job": member.job, "member": member.name, "agent": member.agent})
            self.manifest.update({"rank": member.rank, "world_size": member.world_size})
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
        """The id of this capture within a shared directory, or None if it has its own."""
        return self.launch if self.member else None

    def _claim(self) -> None:
        """Create this capture's manifest, or raise FileExistsError if it may not write here."""
        if not any(self.path.iterdir()) and self._create(MANIFEST):
            return
        if member := self.member:
            if self._may_join(member) and self._create(f"manifest-{member.name}.json"):
                return
            if self._is_restart(member) and self._create(
                f"manifest-{member.name}-{self.launch}.json"
            ):
                return
        raise FileExistsError

    def _create(self, name: str) -> bool:
        """Creation is exclusive, so of two captures that race for a name only one gets it."""
        self._file = self.path / name
        with contextlib.suppress(FileExistsError):
            write_json(self._file, self.manifest, new=True)
            return True
        return False

    def _may_join(self, member: Member) -> bool:
        """Return whether the directory's first manifest is that of another rank of this job."""
        file, deadline = self.path / MANIFEST, time.monotonic() + _FIRST_MANIFEST_LIMIT_S
        while file.is_file() and time.monotonic() < deadline:
            if (first := _read_manifest(file)) is not None:
                job = first.get("job"), first.get("world_size")
                return job == (member.job, member.world_size) and first.get("member") != member.name
            time.sleep(0.02)
        return False

    def _is_restart(self, member: Member) -> bool:
        """Return whether this is a launcher that torchrun has started again.

        Ranks and ports can change in a restart, but no other job has the same agent.
        """
        if not (self.manifest["command"] and member.agent):
            return False
        return any(each.get("agent") == member.agent for each in read_manifests(self.path))

    def _sharing_hint(self) -> str:
        if self.member:
            return " Ranks share one only within one job, and each rank once."
        if rank_and_size(os.environ)[0] is None:
            return ""
        return " For the ranks of one job to share it, give them the same --job ID (job=)."

    def save(self) -> None:
        write_json(self._file, self.manifest)

    def has_files(self) -> bool:
        return any(self.path.glob(FILE_PATTERN))

    def discard(self) -> None:
        """Give back the directory of a capture that never began, unless others have joined it."""
        with contextlib.suppress(OSError):
            entries = [entry for entry in self.path.iterdir() if belongs_to_capture(entry.name)]
            if sum(is_manifest(entry.name) for entry in entries) > 1:
                return
            for entry in entries:
                entry.unlink()
            for folder in self._created:
                folder.rmdir()
