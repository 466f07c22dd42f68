"""How each process ended, and what that cost its capture."""

from __future__ import annotations

import signal
from typing import Any

from gpufl.format.capture_file import CaptureFile
from gpufl.format.directory import Run
from gpufl.model.verdict import Verdict


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _ending(cause: str, known: dict[str, Any]) -> dict[str, Any]:
    name = signal_name(known["signal"]) if "signal" in known else None
    return {"cause": cause, "status": known.get("status"), "signal": name}


def ended_by(file: CaptureFile, run: Run | None) -> dict[str, Any]:
    """The process's own word, or else what its launcher saw."""
    own = file.last_note("ending")
    if own.get("cause", "none") != "none":
        return _ending(own["cause"], own)
    events = [event for event in run.events if event["pid"] == file.header["pid"]] if run else []
    for event in events:
        if event["event"] == "exited":
            return _ending("signal" if "signal" in event else "exit", event)
    outlived = any(event["event"] == "left_running" for event in events)
    if run and not file.closed and (outlived or (run.command and run.exit_status is None)):
        return _ending("running", {})
    return _ending("unknown", {})


def in_words(ending: dict[str, Any]) -> str:
    status = "" if ending["status"] is None else f" with status {ending['status']}"
    return {
        "stop": "ended its capture",
        "exit": f"exited{status}",
        "_exit": f"left by _exit{status}",
        "exec": "replaced itself by exec",
        "signal": f"died by {ending['signal']}",
        "running": "was still running when last seen",
    }.get(ending["cause"], "vanished, as by SIGKILL or a crash")


def check_ending(file: CaptureFile, who: str, ending: dict[str, Any], verdict: Verdict) -> None:
    if fault := device_fault(file):
        verdict.gaps.append(
            f"{who} had a device fault ({fault}), which ended its GPU work and can erase the times "
            "of kernels that finished just before. The kernel at fault is among those without "
            "times; compute-sanitizer finds the instruction."
        )
    what = f"{who} {in_words(ending)}"
    if file.closed:
        if ending["cause"] == "signal":
            verdict.cautions.append(f"{what}. Its capture holds the work done until then.")
    elif file.last_note("ending").get("flushed"):
        verdict.gaps.append(
            f"{what} and did not close its capture. The work that had finished by then is kept."
        )
    elif ending["cause"] == "running" and file.last_note("window").get("open") is False:
        verdict.gaps.append(f"{what}, between windows, so its capture may still grow.")
    else:
        verdict.gaps.append(
            f"{what} and did not close its capture, so its last records may be missing."
        )


def check_hang(file: CaptureFile, who: str, verdict: Verdict) -> None:
    """Work that stood still and then finished has its times, and so is no loss."""
    notes = [note for note in file.all_notes if note["note"] in ("hang", "hang_ended")]
    if (hang := file.last_note("hang")) and not notes[-1].get("finished"):
        verdict.gaps.append(
            f"{who} had GPU work that stood still for {hang['after_ms'] / 1000:.1f} s, and was "
            "not seen to finish."
        )


def device_fault(file: CaptureFile) -> str | None:
    return file.last_note("fault").get("error")
