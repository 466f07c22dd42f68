"""Each process's account of itself, checked against what the launcher saw."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gpufl.format.capture_file import CaptureFile
from gpufl.format.directory import Run, StoredCapture
from gpufl.model.passes import PASSES
from gpufl.model.verdict import Verdict, counted
from gpufl.record.job import rank_and_size
from gpufl.sections.processes import endings

_OUT_OF_SPACE = ("size_limit", "output_unwritable")


def measured_passes(stored: StoredCapture) -> set[str]:
    """The passes that have something to report."""
    return {
        name
        for file in stored.files
        for name, known in PASSES.items()
        if name in file.header["passes"]
        and (
            file.last_note("readiness").get("state") == "ready"
            or any(map(file.has_rows, known.tables))
        )
    }


def describe_processes(stored: StoredCapture, verdict: Verdict) -> list[dict[str, Any]]:
    """One entry per file, in order; then one for each process that failed before it had a file."""
    verdict.gaps.extend(stored.unreadable)
    run_of = {file: run for run in stored.runs for file in run.files}
    files = list(stored.files)
    seen = {id(run): _seen_in(run) for run in stored.runs} | {id(None): _Seen()}
    for run in stored.runs:
        for pid in sorted(
            seen[id(run)].failures.keys() - {file.header["pid"] for file in run.files}
        ):
            header = {"pid": pid, "run": run.index, "passes": run.passes, "environment": {}}
            files.append(CaptureFile("", header, {}))
            run_of[files[-1]] = run
    several_hosts = len({file.header.get("host") for file in stored.files}) > 1
    runs = ((file, run_of.get(file)) for file in files)
    return [_describe(file, run, seen[id(run)], several_hosts, verdict) for file, run in runs]


@dataclass
class _Seen:
    """What a launcher saw go wrong, indexed, since a run can have a thousand processes."""

    failures: dict[int, dict[str, Any]] = field(default_factory=dict)  # the last, by pid
    out_of_space: set[str] = field(default_factory=set)  # names of files


def _seen_in(run: Run) -> _Seen:
    return _Seen(
        {event["pid"]: event for event in run.events if event["event"] == "failed"},
        {event.get("file", "") for event in run.events if event.get("reason") in _OUT_OF_SPACE}
        - {""},
    )


def _stopped_early(file: CaptureFile, seen: _Seen) -> bool:
    """Whether recording ended for lack of space, after which nothing counts the launches."""
    noted = any(note["reason"] in _OUT_OF_SPACE for note in file.notes("problem"))
    return noted or file.name in seen.out_of_space


def _windows(file: CaptureFile) -> list[dict[str, int | None]] | None:
    if "windows" not in file.header.get("options", {}):
        return None
    windows: list[dict[str, int | None]] = []
    for note in file.notes("window"):
        if note["open"]:
            windows.append({"start_ns": note["realtime_ns"], "end_ns": None})
        elif windows:
            windows[-1]["end_ns"] = note["realtime_ns"]
    return windows


def _check_losses(file: CaptureFile, who: str, growing: bool, verdict: Verdict) -> tuple[int, int]:
    """Returns how many records were made and are not there: the GPU's, and calls and ranges."""
    if file.unreadable_bytes and not growing:
        verdict.gaps.append(
            f"{file.name} is torn or damaged: its last "
            f"{counted(file.unreadable_bytes, 'byte')} could not be read."
        )
    dropped = sum(note["records"] for note in file.notes("dropped"))
    on_host = sum(note.get("host_records", 0) for note in file.notes("dropped"))
    if dropped + on_host and not any(
        note["reason"] == "size_limit" for note in file.notes("problem")
    ):
        verdict.gaps.append(
            f"{who} dropped {counted(dropped + on_host, 'record')} for lack of buffer space. "
            "Write to faster storage, raise --max-memory, or capture less."
        )
    if file.discarded:
        verdict.gaps.append(
            f"{who} gave up its oldest {counted(file.discarded, 'record')} to stay within "
            "--max-size, so the totals cover only the newest part."
        )
    return dropped + file.discarded - file.discarded_host_rows, on_host + file.discarded_host_rows


def _describe(
    file: CaptureFile, run: Run | None, seen: _Seen, several_hosts: bool, verdict: Verdict
) -> dict[str, Any]:
    seen_to_fail = seen.failures.get(file.header["pid"], {})
    own = file.last_note("readiness")
    ready = own.get("state") == "ready" and not seen_to_fail
    failure = seen_to_fail or own
    if not ready and "reason" not in failure:
        failure = {"reason": "interrupted", "message": "Its file ends during initialization."}
    rank, ending = rank_and_size(file.header["environment"])[0], endings.ended_by(file, run)

    who = f"Process {file.header['pid']}"
    who += f" on {file.header.get('host')}" if several_hosts else ""
    who += "" if rank is None else f" (rank {rank})"
    if ready:
        endings.check_ending(file, who, ending, verdict)
    else:
        verdict.gaps.append(f"{who} was not ready ({failure['reason']}): {failure['message']}")
    dropped, dropped_on_host = _check_losses(file, who, ending["cause"] == "running", verdict)
    endings.check_hang(file, who, verdict)
    verdict.gaps.extend(f"{who}: {note['message']}" for note in file.notes("problem"))
    verdict.cautions.extend(f"{who}: {note['message']}" for note in file.notes("caution"))

    libraries = file.last_note("libraries")
    return {
        "pid": file.header["pid"],
        "rank": rank,
        "host": file.header.get("host"),
        "program": file.header.get("program"),
        "run": file.header["run"],
        "mode": file.header.get("mode"),
        "passes": list(file.header["passes"]),
        "options": dict(file.header.get("options", {})),
        "end": "clean" if file.closed else "unfinished",
        "ended_by": ending,
        "device_fault": endings.device_fault(file),
        "dropped": dropped,
        "dropped_host_records": dropped_on_host,
        "stopped_early": _stopped_early(file, seen),
        "windows": _windows(file),
        "readiness": {
            "state": "ready" if ready else "failed",
            "reason": None if ready else failure["reason"],
            "message": None if ready else failure["message"],
            "init_ms": own.get("init_ms"),
            # Attached later, nobody can tell whether a kernel came before.
            "from_first_kernel": (ready and own.get("from_first_kernel")) or None,
        },
        "driver_version": libraries.get("driver", {}).get("version"),
        "cupti_version": libraries.get("cupti", {}).get("version"),
        "cupti_path": libraries.get("cupti", {}).get("path"),
        "devices": [
            {key: value for key, value in note.items() if key != "note"}
            for note in file.notes("device")
        ],
    }
