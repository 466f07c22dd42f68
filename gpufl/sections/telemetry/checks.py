"""What the telemetry lacks. Only series that were asked for can make a capture incomplete."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gpufl.format.capture_file import CaptureFile
from gpufl.format.directory import StoredCapture
from gpufl.format.manifest import Run
from gpufl.format.telemetry import Track
from gpufl.model.series import NVML_TIMEOUT
from gpufl.model.verdict import Verdict, some_names


def went_wrong(run: Run) -> bool:
    return bool(run.exit_status) or any(not f.closed or f.metadata.fault for f in run.files)


def began_late(track: Track, file: CaptureFile, run: Run) -> bool:
    """Return whether the process may have had work on the GPU before the listener started."""
    if file.first_work_ns is not None and file.first_work_ns < track.began_ns:
        return True
    # A fault erases times, and some passes have none. The launcher knows if it let CUDA go early.
    untimed = file.first_work_ns is None or file.metadata.fault
    return bool(untimed and run.telemetry and run.telemetry.late)


def check_telemetry(stored: StoredCapture, verdict: Verdict) -> None:
    tracks: dict[int, list[Track]] = defaultdict(list)
    for track in stored.tracks:
        tracks[id(track.source)].append(track)
    for run in stored.runs:
        if run.telemetry is None:
            continue
        own, sampled = tracks[id(run.telemetry_file)], bool(run.telemetry.series)
        (verdict.gaps if sampled else verdict.cautions).extend(_losses(run, sampled))
        if sampled and run.telemetry_file:
            _check_samples(run, own, verdict)
        # A program's own Xid is a device fault too, so a run that went well has missed none.
        if went_wrong(run) and any(began_late(t, stored.files[t.process], run) for t in own):
            verdict.cautions.append(
                "The run went wrong, and CUDA started before gpufl could listen for Xids. Look for "
                "one in `dmesg`, or run again with --telemetry, which waits for NVML."
            )


def _losses(run: Run, sampled: bool) -> Iterator[str]:
    subject = "The telemetry" if sampled else "The record of Xids"
    subject += "" if run.launcher.rank is None else f" of rank {run.launcher.rank}"
    file = run.telemetry_file
    if run.telemetry_loss:
        yield run.telemetry_loss
    elif not file:
        # Where there is no NVML at all, Xids that were not asked for are not missed.
        if run.telemetry and (sampled or run.telemetry.reason == NVML_TIMEOUT):
            cause = run.telemetry.message or "It had not started."
            yield f"{subject} is missing. {cause}"
    elif run.is_unended:
        return  # The run has not ended, which has a warning of its own.
    elif file.damage:
        yield f"{subject} is torn or damaged: {file.damage}."
    elif not file.closed and (sampled or run.files):
        yield f"{subject} ends early: its process was killed, hung in NVML, or ran out of space."


def _check_samples(run: Run, tracks: Sequence[Track], verdict: Verdict) -> None:
    if sum(len(file.devices) for file in run.files) > sum(len(t.time_ns) > 0 for t in tracks):
        verdict.gaps.append(
            "A GPU that did work has no telemetry. Only those that are visible to gpufl are "
            "sampled, so set CUDA_VISIBLE_DEVICES outside the program, or not at all."
        )
    for track in tracks:
        gpu = f"GPU {track.gpu.uuid}"
        if causes := some_names(track.troubles):
            verdict.cautions.append(f"Some telemetry of {gpu} could not be read: {causes}.")
        if len(track.time_ns) and all(np.isnan(each).all() for each in track.series.values()):
            verdict.cautions.append(f"{gpu} gave none of the series that were asked for.")
