"""How each process ended, and what that cost its capture."""

from __future__ import annotations

import signal

from gpufl.format.capture_file import CaptureFile
from gpufl.format.manifest import Run
from gpufl.model.process import ProcessMetadata
from gpufl.model.summary import Ending
from gpufl.model.verdict import Verdict


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _ending(cause: str, status: int | None = None, signal: int | None = None) -> Ending:
    name = None if signal is None else signal_name(signal)
    return {"cause": cause, "status": status, "signal": name}


def ended_by(file: CaptureFile, run: Run | None) -> Ending:
    """Return the ending that the process noted itself, or else the one that its launcher saw."""
    if (own := file.metadata.ending) and own.cause != "none":
        return _ending(own.cause, own.status, own.signal)
    events = [event for event in run.events if event.pid == file.metadata.pid] if run else []
    for event in events:
        if event.kind == "exited":
            return _ending("exit" if event.signal is None else "signal", event.status, event.signal)
    outlived = any(event.kind == "left_running" for event in events)
    if run and not file.closed and (outlived or run.is_unended):
        return _ending("running")
    return _ending("unknown")


def in_words(ending: Ending) -> str:
    status = "" if ending["status"] is None else f" with status {ending['status']}"
    return {
        "stop": "ended its capture",
        "exit": f"exited{status}",
        "_exit": f"left by _exit{status}",
        "exec": "replaced itself by exec",
        "signal": f"died by {ending['signal']}",
        "running": "was still running when last seen",
    }.get(ending["cause"], "vanished, as by SIGKILL or a crash")


def check_ending(file: CaptureFile, who: str, ending: Ending, verdict: Verdict) -> None:
    metadata = file.metadata
    if metadata.fault:
        verdict.gaps.append(
            f"{who} had a device fault ({metadata.fault.error}), which ended its GPU work and can "
            "erase the times of kernels that finished just before. The kernel at fault is among "
            "those without times; compute-sanitizer finds the instruction."
        )
    what = f"{who} {in_words(ending)}"
    if file.closed:
        if ending["cause"] == "signal":
            verdict.cautions.append(f"{what}. Its capture holds the work done until then.")
    elif metadata.ending and metadata.ending.flushed:
        verdict.gaps.append(
            f"{what} and did not close its capture. The work that had finished by then is kept."
        )
    elif ending["cause"] == "running" and metadata.windows and not metadata.windows[-1].open:
        verdict.gaps.append(f"{what}, between windows, so its capture may still grow.")
    else:
        verdict.gaps.append(
            f"{what} and did not close its capture, so its last records may be missing."
        )


def check_hang(metadata: ProcessMetadata, who: str, verdict: Verdict) -> None:
    """Work that stood still and then finished has its times, so only the other kind is a gap."""
    if metadata.hang and not (metadata.hang_ended and metadata.hang_ended.finished):
        verdict.gaps.append(
            f"{who} had GPU work that stood still for {metadata.hang.after_ms / 1000:.1f} s, and "
            "was not seen to finish."
        )
