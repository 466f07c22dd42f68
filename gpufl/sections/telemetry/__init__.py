"""What each GPU's telemetry says about the time in which the recorded work ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gpufl.engine.activity import Activity
from gpufl.format.capture_file import CaptureFile
from gpufl.format.manifest import Run
from gpufl.format.telemetry import Track
from gpufl.model.series import NVML_TIMEOUT, SERIES
from gpufl.model.summary import Core
from gpufl.model.table import PERCENT, TEXT, Cell, Column, Kind, Place, Table, figure
from gpufl.model.verdict import Verdict, counted, some_names
from gpufl.model.wording import reading
from gpufl.sections.section import Context, Report, Section
from gpufl.sections.telemetry.statistics import (
    GpuTelemetry,
    ProcessGpu,
    Weights,
    by_time,
    by_work,
    describe_track,
)
from gpufl.sections.telemetry.statistics import Throttling as Throttling


class Keys(Core):
    telemetry: list[GpuTelemetry] | None


def went_wrong(run: Run) -> bool:
    return bool(run.exit_status) or any(not f.closed or f.metadata.fault for f in run.files)


def began_late(track: Track, file: CaptureFile, run: Run) -> bool:
    """Return whether the process may have had work on the GPU before the listener started."""
    if file.first_work_ns is not None and file.first_work_ns < track.began_ns:
        return True
    # A fault erases times, and some passes have none. The launcher knows if it let CUDA go early.
    untimed = file.first_work_ns is None or file.metadata.fault
    return bool(untimed and run.telemetry and run.telemetry.late)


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


_FEW_SAMPLES = 8
# The series by which GPUs are compared. The most telling come first, and are dropped last.
_COMPARED = (
    "utilization", "sm_active", "tensor_active", "dram_active", "sm_clock", "power", "temperature",
    "memory_used", "sm_occupancy", "pcie_rx", "pcie_tx", "nvlink_rx", "nvlink_tx",
)  # fmt: skip
_ALWAYS_COMPARED = 2
_READING = Kind[tuple[float, str]]("figure", lambda pair: Cell(reading(*pair), pair[0]))


def gpu_label(entry: ProcessGpu, several_processes: bool) -> str:
    owner = f"process {entry['pid']}" if entry["rank"] is None else f"rank {entry['rank']}"
    return f"GPU {entry['device']}" + (f" of {owner}" if several_processes else "")


def _by_series(entry: GpuTelemetry) -> list[Column]:
    found = {name: each for name, each in entry["series"].items() if each and name != "energy"}
    return [
        Column("Series", TEXT, (SERIES[name].title for name in found)),
        Column("Mean", _READING, ((each["mean"], each["unit"]) for each in found.values())),
        Column("Min", _READING, ((each["min"], each["unit"]) for each in found.values())),
        Column("Max", _READING, ((each["max"], each["unit"]) for each in found.values())),
    ]


def _by_gpu(report: Report[Keys], shown: Sequence[GpuTelemetry]) -> list[Column]:
    several = len(report.summary["processes"]) > 1
    throttlings = (each["throttling"] for each in shown)
    columns = [
        Column("Device", TEXT, (gpu_label(each, several) for each in shown)),
        Column("Throttled", PERCENT, (each["share"] if each else None for each in throttlings)),
    ]
    asked = {name for each in shown for name in each["series"]}
    for at, name in enumerate([name for name in _COMPARED if name in asked] or sorted(asked)):
        kind: Kind[float] = figure(partial(reading, unit=SERIES[name].unit))
        found = (each["series"].get(name) for each in shown)
        means = (each["mean"] if each else None for each in found)
        columns.append(Column(SERIES[name].title, kind, means, optional=at >= _ALWAYS_COMPARED))
    return columns


def _notes(entries: Sequence[GpuTelemetry]) -> Iterator[str]:
    if len(entries) == 1 and (throttling := entries[0]["throttling"]):
        reasons = (f"{name} {share:.0%}" for name, share in throttling["reasons"].items())
        yield f"Throttled: {', '.join(reasons) or 'in no sample'}."
    if len(entries) == 1 and (energy := entries[0]["series"].get("energy")):
        used = reading(energy["max"] - energy["min"], energy["unit"])
        yield f"Energy from the first of these samples to the last: {used}."
    if not (most_samples := max(entry["samples"] for entry in entries)):
        yield "No sample fell within the work. Lower --telemetry-interval."
        return
    asked = {name for entry in entries for name in entry["series"]}
    read = {name for entry in entries for name, found in entry["series"].items() if found}
    if lacking := [name for name in SERIES if name in asked - read]:
        yield f"Not available: {', '.join(lacking)}."
    if most_samples < _FEW_SAMPLES:
        yield "With so few samples the activity reads low: NVML lags, and averages in idle time."


class Telemetry(Section[Keys]):
    needs_pass = None
    position = 20

    def __init__(self) -> None:
        self._weights: dict[tuple[int, int], Weights] = {}  # By process and device.

    def add_device(self, context: Context, activity: Activity) -> None:
        process, device = activity.device.process.index, activity.device.number
        if (track := context.tracks.get(process, {}).get(device)) and len(track.time_ns):
            self._weights[process, device] = by_work(activity.device, track.time_ns)

    def summarize(self, context: Context, summary: Keys) -> None:
        view = context.view
        files = (run.telemetry_file for run in view.whole.runs)
        if not any(file and file.header.series for file in files):
            return
        summary["telemetry"] = [
            describe_track(
                track,
                summary["processes"][track.process],
                self._weights.get((track.process, track.device))
                or by_time(track.time_ns, view.period),
            )
            for track in view.tracks
            if len(track.time_ns)
        ]

    def check(self, context: Context, summary: Keys, verdict: Verdict) -> None:
        """Only series that were asked for can make a capture incomplete."""
        stored = context.view.whole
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
                    "The run went wrong, and CUDA started before gpufl could listen for Xids. Look "
                    "for one in `dmesg`, or run again with --telemetry, which waits for NVML."
                )

    @staticmethod
    def tables(report: Report[Keys]) -> Iterator[Table]:
        if not (entries := report.summary["telemetry"]):
            return
        is_of_work = any(each["over"] == "work" for each in entries)
        during = "the recorded work" if is_of_work else "the run"
        first = entries[0]
        if len(entries) == 1 and any(first["series"].values()):
            samples = f"{counted(first['samples'], 'sample')} of GPU {first['device']}"
            title, columns, left_out = f"Telemetry during {during}: {samples}", _by_series(first), 0
        else:
            shown, left_out = report.first(sorted(entries, key=lambda each: each["rank"] or 0))
            title, columns = f"Telemetry: means during {during}", _by_gpu(report, shown)
        notes = list(_notes(entries))
        yield Table(title, columns, left_out, notes=notes, place=Place.DETAILS, brief=True)
