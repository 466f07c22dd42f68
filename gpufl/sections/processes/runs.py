"""What the launchers saw of their runs, checked against the files."""

from __future__ import annotations

from collections import defaultdict

from gpufl.format.directory import StoredCapture
from gpufl.format.manifest import Run
from gpufl.model.passes import PASSES
from gpufl.model.summary import DutyCycle
from gpufl.model.verdict import Verdict, counted, some_names


def check_runs(stored: StoredCapture, verdict: Verdict) -> None:
    unended = {
        run.launcher.launch for run in stored.runs if run.started and run.exit_status is None
    }
    for run in stored.runs:
        _check_run(run, run.launcher.launch in unended, verdict)
        _check_events(run, verdict)
    _check_reruns(stored, verdict)
    verdict.cautions.extend(stored.located.cautions)
    claimed = {file for run in stored.runs for file in run.files}
    if any(file not in claimed and not file.metadata.by_api for file in stored.files):
        verdict.gaps.append("The manifest is missing, so whole runs or processes may be too.")


def _check_reruns(stored: StoredCapture, verdict: Verdict) -> None:
    launches = defaultdict(set)
    for run in stored.runs:
        for file in run.files:
            for name in run.passes:
                launches[file.metadata.rank, name].add(run.launcher.launch)
    if any(len(each) > 1 for each in launches.values()):
        verdict.cautions.append(
            "The totals sum launches that no rank tells apart, such as reruns or different jobs. "
            "Report each directory alone to keep them apart."
        )


def _check_run(run: Run, launch_unended: bool, verdict: Verdict) -> None:
    name = f"{' + '.join(run.passes)} run"
    name += "" if run.launcher.rank is None else f" of rank {run.launcher.rank}"
    if not run.started and launch_unended:
        verdict.gaps.append(f"The {name} has not begun.")
    elif not run.started:
        can_share = any(
            run.passes == [each.name] and "kernel" in each.shares_run_with
            for each in PASSES.values()
        )
        remedy = " With --no-isolate it shares the kernel pass's run." if can_share else ""
        verdict.gaps.append(f"The {name} did not take place: an earlier run ended the job.{remedy}")
    elif run.is_unended:
        verdict.gaps.append(f"The {name} has not ended, or its launcher was killed.")
    elif not run.files and all(event.kind == "left_running" for event in run.events):
        verdict.gaps.append(f"Nothing was captured in the {name}: no process started CUDA.")
    elif run.exit_status:
        verdict.cautions.append(f"The {name} exited with status {run.exit_status}.")
    if run.launcher.windows and run.files:
        _check_windows(run, name, verdict)


def _check_windows(run: Run, name: str, verdict: Verdict) -> None:
    if any(edge.open for file in run.files for edge in file.metadata.windows):
        verdict.cautions.append(
            "This is a sample of the run: counts and totals cover only its recording windows."
            if run.launcher.duty_cycle
            else "Recording was limited to windows, so work outside them is absent."
        )
    elif run.launcher.windows == "cuda-profiler-api":
        verdict.gaps.append(
            f"Nothing was recorded in the {name}: cudaProfilerStart was not called."
        )
    else:
        verdict.gaps.append(
            f"Nothing was recorded in the {name}: no window opened. Run `gpufl start`, or shorten "
            "--delay."
        )


def duty_cycle(stored: StoredCapture) -> DutyCycle | None:
    """Return the first duty cycle that a launcher followed, if any did."""
    for run in stored.runs:
        if cycle := run.launcher.duty_cycle:
            return {"every_s": cycle.every_s, "duration_s": cycle.duration_s}
    return None


def _check_events(run: Run, verdict: Verdict) -> None:
    for pid in sorted(run.pids("cuda_started") - run.pids("ready", "failed")):
        verdict.gaps.append(
            f"Process {pid} started CUDA and never called GpuFlightInitializeInjectionAfterCuda, "
            "so nothing of it was captured. Add the call, or run without --manual."
        )
    if left := run.pids("left_running"):
        verdict.cautions.append(
            f"{counted(len(left), 'process')} outlived the target and may still add to the "
            f"capture: {some_names(map(str, sorted(left)))}."
        )
    files = {file.name: file for file in run.files}
    for event in run.events:
        file = files.get(event.file or "")
        if event.kind == "problem":
            noted = [each.message for each in file.metadata.problems] if file else []
            if event.message not in noted:
                verdict.gaps.append(f"Process {event.pid}: {event.message}")
        elif event.kind == "ready" and not file:
            verdict.gaps.append(f"The file of process {event.pid} is missing or unreadable.")
