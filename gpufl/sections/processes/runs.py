"""What the launchers saw of their runs, checked against the files."""

from __future__ import annotations

from collections import defaultdict

from gpufl.format.directory import Run, StoredCapture
from gpufl.model.passes import PASSES
from gpufl.model.verdict import Verdict, counted, some_names
from gpufl.record.job import rank_and_size


def check_runs(stored: StoredCapture, verdict: Verdict) -> None:
    unended = {run.launch for run in stored.runs if run.started and run.exit_status is None}
    for run in stored.runs:
        _check_run(run, run.launch in unended, verdict)
        _check_events(run, verdict)
    _check_launches(stored, verdict)
    verdict.cautions.extend(stored.located.cautions)
    claimed = {file for run in stored.runs for file in run.files}
    if any(file not in claimed and file.header.get("mode") != "api" for file in stored.files):
        verdict.gaps.append("The manifest is missing, so whole runs or processes may be too.")


def _check_launches(stored: StoredCapture, verdict: Verdict) -> None:
    launches = defaultdict(set)
    for run in stored.runs:
        for file in run.files:
            for name in run.passes:
                launches[rank_and_size(file.header["environment"])[0], name].add(run.launch)
    if any(len(each) > 1 for each in launches.values()):
        verdict.cautions.append(
            "The totals sum launches that no rank tells apart, such as reruns or different jobs. "
            "Report each directory alone to keep them apart."
        )


def _check_run(run: Run, launch_unended: bool, verdict: Verdict) -> None:
    name = f"{' + '.join(run.passes)} run" + ("" if run.rank is None else f" of rank {run.rank}")
    if not run.started and launch_unended:
        verdict.gaps.append(f"The {name} has not begun.")
    elif not run.started:
        can_share = any(
            run.passes == [each.name] and "kernel" in each.shares_run_with
            for each in PASSES.values()
        )
        remedy = " With --no-isolate it shares the kernel pass's run." if can_share else ""
        verdict.gaps.append(f"The {name} did not take place: an earlier run ended the job.{remedy}")
    elif run.command and run.exit_status is None:
        verdict.gaps.append(f"The {name} has not ended, or its launcher was killed.")
    elif not run.files and all(event["event"] == "left_running" for event in run.events):
        verdict.gaps.append(f"Nothing was captured in the {name}: no process started CUDA.")
    elif run.exit_status:
        verdict.cautions.append(f"The {name} exited with status {run.exit_status}.")

    if not run.windows or not run.files:
        return
    if any(note["open"] for file in run.files for note in file.notes("window")):
        verdict.cautions.append(
            "This is a sample of the run: counts and totals cover only its recording windows."
            if run.duty_cycle
            else "Recording was limited to windows, so work outside them is absent."
        )
    elif run.windows == "cuda-profiler-api":
        verdict.gaps.append(
            f"Nothing was recorded in the {name}: cudaProfilerStart was not called."
        )
    else:
        verdict.gaps.append(
            f"Nothing was recorded in the {name}: no window opened. Run `gpufl start`, or shorten "
            "--delay."
        )


def duty_cycle(stored: StoredCapture) -> dict[str, float] | None:
    """The first that a launcher followed, if any did."""
    cycles = (run.duty_cycle for run in stored.runs if run.duty_cycle)
    return next(({key: each[key] for key in ("every_s", "duration_s")} for each in cycles), None)


def _check_events(run: Run, verdict: Verdict) -> None:
    def pids(*kinds: str) -> set[int]:
        return {event["pid"] for event in run.events if event["event"] in kinds}

    for pid in sorted(pids("cuda_started") - pids("ready", "failed")):
        verdict.gaps.append(
            f"Process {pid} started CUDA and never called GpuFlightInitializeInjectionAfterCuda, "
            "so nothing of it was captured. Add the call, or run without --manual."
        )
    if left := pids("left_running"):
        verdict.cautions.append(
            f"{counted(len(left), 'process')} outlived the target and may still add to the "
            f"capture: {some_names(map(str, sorted(left)))}."
        )
    files = {file.name: file for file in run.files}
    for event in run.events:
        file = files.get(event.get("file", ""))
        if event["event"] == "problem":
            noted = [note["message"] for note in file.notes("problem")] if file else []
            if event.get("message") not in noted:
                verdict.gaps.append(f"Process {event['pid']}: {event.get('message')}")
        elif event["event"] == "ready" and not file:
            verdict.gaps.append(f"The file of process {event['pid']} is missing or unreadable.")
