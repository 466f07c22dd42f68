"""The driver's fault reports on the GPUs that each process used."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpufl.analysis.process_view import ProcessView
from gpufl.analysis.selection import SelectedCapture
from gpufl.analysis.telemetry import Entry, track_keys
from gpufl.analysis.verdict import Verdict
from gpufl.device.xid_codes import explain
from gpufl.store.directory import StoredCapture
from gpufl.store.telemetry import Track, unused_tracks

_LAST_KERNELS = 5
_LAUNCHES_SEARCHED = 10_000


def _times_by_code(track: Track) -> dict[int, list[int]]:
    times = defaultdict(list)
    for time_ns, code in sorted(track.xids):
        times[code].append(time_ns)
    return times


def _with_xids(stored: StoredCapture) -> list[Track]:
    """A fault can end a job before any work on that GPU is on record, so others then count too."""
    failed = (r for r in stored.runs if r.exit_status or not all(file.closed for file in r.files))
    others = (each for run in failed for each in unused_tracks(run, stored.tracks, stored.files))
    return [track for track in (*stored.tracks, *others) if track.xids]


def in_words(code: int, was_used: bool) -> str:
    gpu = "this GPU" if was_used else "a GPU with no recorded work"
    return f"Xid {code} on {gpu} during the run: {explain(code).meaning}"


def warn_of_xids(stored: StoredCapture, verdict: Verdict) -> None:
    for track in _with_xids(stored):
        verdict.cautions.extend(
            f"{in_words(code, track.device >= 0)} ({track.gpu['uuid']})."
            for code in _times_by_code(track)
        )


def describe_xids(view: SelectedCapture, processes: Sequence[Entry]) -> list[Entry] | None:
    """One for each code, process and device, by time. None if nothing listened on those GPUs."""
    run_of = {file: run for run in view.runs for file in run.files}
    entries = [
        {
            "code": code,
            **explain(code)._asdict(),
            "time_ns": times[0],
            "count": len(times),
            **track_keys(track, processes),
            "ended_by": processes[track.process]["ended_by"],
            "exit_status": run_of[view.files[track.process]].exit_status,
            "last_kernels": _last_kernels(view.process(track.process), track.device, times[0]),
        }
        for track in _with_xids(view.whole)
        if view.processes[track.process]
        for code, times in _times_by_code(track).items()
    ]
    heard = {(track.process, track.device) for track in view.tracks if _was_heard(track)}
    chosen = np.flatnonzero(view.processes).tolist()
    used = {(index, device) for index in chosen for device in view.files[index].devices}
    # An empty list is a claim that there were none.
    return sorted(entries, key=lambda e: e["time_ns"]) if entries or heard >= used > set() else None


def _was_heard(track: Track) -> bool:
    return track.gpu["hears_xids"] and track.source.closed and not track.source.damage


def _last_kernels(process: ProcessView, device: int, time_ns: int) -> list[Entry] | None:
    """The latest first, with launches of one kernel in a row counted together."""
    if "kernel" not in process.file.header["passes"]:
        return None
    rows = process.rows["kernels"]
    ids, timed, here = rows.values("correlation_id"), rows.timed(), rows.values("device") == device
    # A kernel without times was launched by then if it precedes those that started later.
    later = here & timed & (rows.start > time_ns)
    before = here & ~later & (timed | (ids < ids[later].min()) if later.any() else True)
    chosen = np.flatnonzero(before)
    order = np.lexsort((rows.start[chosen], ~timed[chosen], ids[chosen]))
    latest = chosen[order[: -_LAUNCHES_SEARCHED - 1 : -1]]
    names = process.whole.builder.names.texts
    codes = process.codes("kernels", "symbol")[rows.template[latest]]
    launches: Iterable[Any] = zip(codes.tolist(), timed[latest].tolist(), strict=True)
    return [
        {"name": names[code], "launches": len(list(same)), "timed": has_times}
        for (code, has_times), same in itertools.islice(itertools.groupby(launches), _LAST_KERNELS)
    ]
