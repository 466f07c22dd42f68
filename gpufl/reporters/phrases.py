"""What every format says of a filter, of a waiting kernel, and of how a process began and ended."""

from __future__ import annotations

from gpufl.model.selection import spell_ranks
from gpufl.model.wording import duration
from gpufl.reporters.picks import Entry, own_share
from gpufl.sections.processes.missing_ranks import named_ranks
from gpufl.sections.samples.totals import sampled_waiting


def verdict_in_words(summary: Entry) -> str:
    """What follows the word "Capture"."""
    verdict = "complete" if summary["complete"] else "INCOMPLETE"
    if summary["complete"] and (job := summary["job"]) and job["missing"]:
        verdict = f"of {named_ranks(job['present'])} of {job['world_size']}: {verdict}"
    if cycle := summary["sampled"]:
        verdict += f", SAMPLED for {cycle['duration_s']:g} s of every {cycle['every_s']:g} s"
    return verdict


def selection_in_words(chosen: Entry) -> str:
    parts = [
        chosen["start_ns"] is not None and f"from {duration(chosen['start_ns'])}",
        chosen["end_ns"] is not None and f"to {duration(chosen['end_ns'])}",
        chosen["range"] is not None and f"in ranges that match {chosen['range']}",
        chosen["ranks"] is not None and f"on rank {spell_ranks(chosen['ranks'])}",
    ]
    return " ".join(part for part in parts if part)


def waiting_in_words(kernel: Entry) -> str | None:
    """What stands for a kernel's stalls where many of its samples only show it waiting."""
    if not kernel["samples"] or not sampled_waiting(kernel):
        return None
    return f"waits for an earlier kernel {1 - own_share(kernel):.0%}"


def start_in_words(process: Entry) -> str:
    readiness = process["readiness"]
    if readiness["state"] != "ready":
        return f"not ready ({readiness['reason']})"
    return "armed before CUDA started" if readiness["from_first_kernel"] else "attached later"


def ended_plainly(process: Entry) -> bool:
    ending = process["ended_by"]
    return process["end"] == "clean" and not ending["signal"] and not ending["status"]
