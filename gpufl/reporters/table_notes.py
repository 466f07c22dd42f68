"""What every format says under the tables of kernels, ranges, transfers and ranks."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.names.short_names import cut
from gpufl.model.verdict import counted, some_names
from gpufl.model.wording import duration
from gpufl.reporters.picks import Entry, copies_and_fills, work_ns

_WORTH_A_HINT = 0.01
# Of the kernels' own time. Neighbours in any stream can overlap by a tick of the timer.
NOTICEABLE_WAIT = 0.01
WAITING = "waiting for an earlier kernel of the same stream (dependent launch)"


def kernel_notes(summary: Entry) -> list[str]:
    """Say why the kernels' times are less than their durations, if that shows."""
    waits = {
        kernel["short_name"]: kernel["total_ns"] - kernel["own_ns"]
        for kernel in summary["kernels"]
        if kernel["total_ns"]
    }
    waited_ns, own_ns = sum(waits.values()), sum(k["own_ns"] or 0 for k in summary["kernels"])
    if waited_ns <= max(NOTICEABLE_WAIT * own_ns, 0):
        return []
    most = cut(max(waits, key=waits.__getitem__), 60)
    return [f"Times leave out {duration(waited_ns)} of {WAITING}, most in {most}."]


def range_notes(summary: Entry) -> Iterator[str]:
    if not summary["ranges"]:
        return
    whole = work_ns(summary)
    if any(each["own_ns"] is None for each in summary["ranges"]):
        yield (
            "GPU time is unknown: launch calls tie work to ranges, and --no-host-calls left them "
            "out."
        )
    outside = summary["outside_ranges"]
    roots = sum(each["own_ns"] or 0 for each in summary["ranges"] if len(each["path"]) == 1)
    if outside and roots + outside["own_ns"] > (1 + _WORTH_A_HINT) * whole:
        yield "Some ranges overlap without nesting, and each counts the work that they share."
    # These sum whole durations, and the table's row for such work has only its own time.
    other_thread_ns, no_call_ns = (
        min(outside[key], outside["own_ns"]) if outside else 0
        for key in ("other_thread_ns", "no_call_ns")
    )
    if other_thread_ns > _WORTH_A_HINT * whole:
        name = cut(outside["other_thread_range"], 60)
        yield (
            f"Another thread launched {duration(other_thread_ns)} of work while "
            f'"{name}" was open, as PyTorch\'s backward() does. A range owns such work with '
            "gpufl.range(..., all_threads=True)."
        )
    if no_call_ns > _WORTH_A_HINT * whole:
        yield (
            f"{duration(no_call_ns)} of work has no recorded launch call, so no range can own it."
        )
    if left_out := summary["ranges_left_out"]:
        yield (
            f"Too many names or levels: {counted(left_out, 'range')} went unlisted. --range REGEX "
            "starts the tree at the ranges that match."
        )


def transfer_notes(summary: Entry) -> list[str]:
    kinds = some_names(each["kind"] for each in copies_and_fills(summary) if each["bytes"] is None)
    return [f"Bytes are unknown, since CUPTI did not give every size: {kinds}."] if kinds else []


def rank_notes(summary: Entry) -> list[str]:
    return [note for note in (_straggler(summary), _clocks(summary)) if note]


def _straggler(summary: Entry) -> str | None:
    if not (collectives := summary["collectives"]):
        return None
    if not collectives["matched"]:
        return "No collective could be matched on all ranks, so who waits for whom is unknown."
    matched = counted(collectives["matched"], "matched collective")
    if collectives["straggler"] is None:
        return f"In {matched}, no one rank holds the others up."
    verdict = f"Rank {collectives['straggler']} is the straggler: it waits least in {matched}."
    if _ranks_share_a_gpu(summary):
        verdict += " But ranks share a GPU, and taking turns on it looks like waiting too."
    return verdict


def _ranks_share_a_gpu(summary: Entry) -> bool:
    users = {
        (device.get("uuid"), entry["rank"])
        for entry in summary["time"]
        for device in summary["processes"][entry["process"]]["devices"]
        if entry["communication_total_ns"] and device["device"] == entry["device"]
    }
    uuids = [uuid for uuid, _ in users if uuid]
    return len(set(uuids)) < len(uuids)


def _clocks(summary: Entry) -> str | None:
    if len({host for rank in summary["ranks"] for host in rank["hosts"]}) < 2:
        return None
    collectives = summary["collectives"] or {}
    if collectives.get("clock_offset_ns") is None:
        return (
            "Each host has its own clock, and no collective shows how far apart they are. Compare "
            "durations between hosts, not moments."
        )
    return (
        f"Going by the ends of collectives, the hosts' clocks differ by up to "
        f"{duration(collectives['clock_offset_ns'])}, give or take "
        f"{duration(collectives['clock_error_ns'])}. Moments on different hosts compare no better "
        "than that; durations and waits are not affected."
    )
