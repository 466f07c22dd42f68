"""Xids, the driver's reports of faults, on the GPUs that each process used."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import TypedDict

import numpy as np

from gpufl.device.xid_codes import explain
from gpufl.engine.process_view import ProcessView
from gpufl.format.directory import StoredCapture
from gpufl.format.manifest import Run
from gpufl.format.telemetry import Track, unused_tracks
from gpufl.model.blocks import blocks
from gpufl.model.summary import Core, Ending, Process
from gpufl.model.table import Notice
from gpufl.model.verdict import Verdict, counted
from gpufl.model.wording import duration
from gpufl.sections.processes import accounts
from gpufl.sections.section import Context, Report, Section
from gpufl.sections.telemetry import began_late, gpu_label, went_wrong
from gpufl.sections.telemetry.statistics import ProcessGpu, process_gpu


class LastKernel(TypedDict):
    name: str
    launches: int
    timed: bool


class Xid(ProcessGpu):
    code: int
    meaning: str
    side: str
    action: str
    time_ns: int
    count: int
    ended_by: Ending
    exit_status: int | None
    last_kernels: list[LastKernel] | None


class Keys(Core):
    xids: list[Xid] | None


_LAST_KERNELS = 5
_LAUNCHES_SEARCHED = 10_000
# After a window closes, the recorder still fetches its last records for about this long.
_FETCHED_WITHIN_NS = 150_000_000


def _times_by_code(track: Track) -> dict[int, list[int]]:
    times = defaultdict(list)
    for time_ns, code in sorted(track.xids):
        times[code].append(time_ns)
    return times


def _with_xids(stored: StoredCapture) -> list[Track]:
    """Return the GPUs with Xids. After a failure, those with no recorded work count too."""
    failed = (r for r in stored.runs if went_wrong(r) or not any(f.devices for f in r.files))
    others = unused_tracks(failed, stored.tracks, stored.files)
    return [track for track in (*stored.tracks, *others) if track.xids]


def in_words(code: int, was_used: bool) -> str:
    gpu = "this GPU" if was_used else "a GPU with no recorded work"
    return f"Xid {code} on {gpu} during the run: {explain(code).meaning}"


def _was_heard(track: Track, run: Run) -> bool:
    outlived = run.pids("left_running")
    is_whole = track.source.closed and not track.source.damage
    return bool(track.gpu.hears_xids and is_whole and not outlived)


def _was_tracing(process: Process, time_ns: int) -> bool:
    """Return whether kernels were being traced. If not, the last on record may be innocent."""
    is_open = process["windows"] is None or any(
        each["start_ns"] <= time_ns <= (each["end_ns"] or time_ns) + _FETCHED_WITHIN_NS
        for each in process["windows"]
    )
    return is_open and "kernel" in process["passes"] and not process["stopped_early"]


def _last_kernels(process: ProcessView, device: int, time_ns: int) -> list[LastKernel]:
    """Return the latest kernels first, with consecutive launches of one counted together."""
    rows = process.rows["kernels"]
    ids, timed, here = rows.values("correlation_id"), rows.timed(), rows.values("device") == device
    # A kernel without times was launched by then if it precedes those that started later.
    later = here & timed & (rows.start > time_ns)
    before = here & ~later & (timed | (ids < ids[later].min()) if later.any() else True)
    latest = np.empty(0, np.intp)
    for block in blocks(len(rows)):
        chosen = np.append(latest, np.flatnonzero(before[block]) + block.start)
        order = np.lexsort((rows.start[chosen], ~timed[chosen], ids[chosen]))
        latest = chosen[order[-_LAUNCHES_SEARCHED:]]
    latest = latest[::-1]
    names = process.whole.names
    codes = process.codes("kernels", "symbol")[rows.template[latest]]
    launches = zip(codes.tolist(), timed[latest].tolist(), strict=True)
    return [
        {"name": names[code], "launches": len(list(same)), "timed": has_times}
        for (code, has_times), same in itertools.islice(itertools.groupby(launches), _LAST_KERNELS)
    ]


_SIDES = {
    "application": "likely the application",
    "hardware": "likely the hardware",
    "driver": "likely the driver or the firmware",
    "consequence": "a consequence of something else",
}


def _notice(report: Report[Keys], xid: Xid) -> Notice:
    end = accounts.in_words(xid["ended_by"])
    if xid["exit_status"] is not None and xid["exit_status"] != xid["ended_by"]["status"]:
        end += f"; the command exited with status {xid['exit_status']}"
    last = ", after ".join(_launches(report, each) for each in xid["last_kernels"] or ())
    side = _SIDES.get(xid["side"], "unknown")
    facts = {
        "Where": _where(report, xid),
        "Side": f"{side}. An Xid names no process, so any on this GPU may be involved",
        "Target": f"process {xid['pid']} {end}",
        "Last kernels": "not traced at that time" if xid["last_kernels"] is None else last,
        "Try": xid["action"],
    }
    title = in_words(xid["code"], xid["device"] is not None)
    return Notice("Xid", title, [(label, text) for label, text in facts.items() if text])


def _where(report: Report[Keys], xid: Xid) -> str:
    where, origin = f"GPU {xid['gpu']} of nvidia-smi", report.summary["origin_ns"]
    if xid["device"] is not None:
        where = f"{gpu_label(xid, len(report.summary['processes']) > 1)} ({where})"
    if origin is not None and xid["time_ns"] >= origin:
        where += f", at about {duration(xid['time_ns'] - origin)}"
    if xid["count"] > 1:
        where += f", and {counted(xid['count'] - 1, 'time')} more"
    return where


def _launches(report: Report[Keys], kernel: LastKernel) -> str:
    remarks = [f"{kernel['launches']:,} launches"] * (kernel["launches"] > 1)
    remarks += ["no times"] * (not kernel["timed"])
    return report.short(kernel["name"]) + (f" ({', '.join(remarks)})" if remarks else "")


class Xids(Section[Keys]):
    needs_pass = None

    def summarize(self, context: Context, summary: Keys) -> None:
        """List each code, process and GPU, or leave the key null if Xids may have been missed."""
        view, processes = context.view, summary["processes"]
        run_of = {file: run for run in view.whole.runs for file in run.files}
        entries: list[Xid] = [
            {
                "code": code,
                "meaning": explain(code).meaning,
                "side": explain(code).side,
                "action": explain(code).action,
                "time_ns": times[0],
                "count": len(times),
                **process_gpu(track, processes[track.process]),
                "ended_by": processes[track.process]["ended_by"],
                "exit_status": run_of[view.whole.files[track.process]].exit_status,
                "last_kernels": _last_kernels(view.process(track.process), track.device, times[0])
                if _was_tracing(processes[track.process], times[0])
                else None,
            }
            for track in _with_xids(view.whole)
            if view.processes[track.process]
            for code, times in _times_by_code(track).items()
        ]
        heard = {
            (track.process, track.device)
            for track in view.tracks
            for file in [view.whole.files[track.process]]
            if _was_heard(track, run_of[file]) and not began_late(track, file, run_of[file])
        }
        chosen = np.flatnonzero(view.processes).tolist()
        used = {(index, device) for index in chosen for device in view.whole.files[index].devices}
        if entries or heard >= used > set():  # An empty list is a claim that there were none.
            summary["xids"] = sorted(entries, key=lambda each: each["time_ns"])

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        for track in _with_xids(context.view.whole):
            verdict.cautions.extend(
                f"{in_words(code, track.device >= 0)} ({track.gpu.uuid})."
                for code in _times_by_code(track)
            )

    @staticmethod
    def notices(report: Report[Keys]) -> tuple[list[Notice], int]:
        shown, left_out = report.first(report.summary["xids"])
        return [_notice(report, xid) for xid in shown], left_out
