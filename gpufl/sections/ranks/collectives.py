"""Which rank the others wait for, and how far apart their hosts' clocks are.

A collective ends on all ranks at about the same moment. So the rank whose kernel was shortest came
last, and what the others took longer is waiting. No time of one host is compared with another's
to find that.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpufl.engine.activity import REPEATS
from gpufl.engine.gaps import between_windows
from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array, has_times, runs
from gpufl.model.blocks import rows_where
from gpufl.model.finding import LEAST_NS, Finding, duration
from gpufl.model.names.families import is_communication
from gpufl.sections.ranks.types import Collectives

_LEAST_SHARE = 0.05


def straggler_finding(collectives: Collectives | None, working_ns: int) -> Finding | None:
    if not collectives or collectives["straggler"] is None or collectives["matched"] < REPEATS:
        return None
    ranks, matched = collectives["ranks"], collectives["matched"]
    late = next(each for each in ranks if each["rank"] == collectives["straggler"])
    # One long wait, as for a rank that compiles, does not make a straggler. Nor does chance.
    if late["last_to_arrive"] < min(0.75, max(0.25, 2 / len(ranks))) * matched:
        return None
    waited_ns = sum(each["waited_ns"] - late["waited_ns"] for each in ranks)
    if waited_ns < max(_LEAST_SHARE * working_ns, LEAST_NS):
        return None
    each_ns = waited_ns / (len(ranks) - 1)
    others = "The other rank" if len(ranks) == 2 else "On average, each other rank"
    return Finding(
        "straggler",
        f"Rank {late['rank']} is a straggler",
        f"It was the last to arrive at {late['last_to_arrive']:,} of {matched:,} collectives. "
        f"{others} waited {duration(each_ns)} longer than it in total, or "
        f"{duration(each_ns / matched)} a collective.",
        f"See what it does between collectives, with --rank {late['rank']}: look for uneven "
        "batches, slow data loading, logging on one rank, or a throttled GPU.",
        waited_ns / working_ns,
        {
            "rank": late["rank"],
            "last_to_arrive": late["last_to_arrive"],
            "collectives": matched,
            "waited_ns": waited_ns,
        },
    )


# In these operations, a rank may finish before another has begun, or take no part at all.
_ONE_SIDED = re.compile(r"_(?:SendRecv|Broadcast|Reduce)(?![A-Za-z])")
# Some rank always waits least. It is a straggler if it costs the others this share of their time in
# collectives.
_SIGNIFICANT_WAIT = 0.1
# Ranks that began to record at different times are lined up by trying shifts of up to this many
# collectives. Each shift is judged on a sample of _COMPARED collectives.
_FURTHEST_SHIFT = 64
_COMPARED, _LEAST_COMPARED = 32, 8


@dataclass
class Member:
    """A process's collectives, in launch order by name and recording window."""

    rank: int
    host: str | None
    from_the_start: bool  # Whether the capture has all of the process's collectives.
    series: dict[tuple[str, int], range]  # The rows of each name and window in the arrays below.
    end: Array
    length: Array  # Negative for a collective that did not finish.
    own_length: Array  # The length without the wait for an earlier kernel of the stream.
    selected: Array


def find_collectives(process: ProcessView, rank: int) -> Member | None:
    """Return the collectives on the device where the process ran most, or None if it ran none."""
    kernels, file = process.rows["kernels"], process.file
    chosen = process.templates_where(
        "kernels", "symbol", lambda name: is_communication(name) and not _ONE_SIDED.search(name)
    )
    if not len(rows := rows_where(lambda at: chosen.take(kernels.template[at]), len(kernels))):
        return None
    device = kernels.values("device", rows)
    devices, counts = np.unique(device, return_counts=True)
    rows = rows[device == devices[counts.argmax()]]
    (closed, opened), start = between_windows(file), kernels.start[rows]
    window = np.searchsorted(closed + (opened - closed) // 2, start)
    code = process.codes("kernels", "symbol")[kernels.template[rows]]
    key = code.astype(np.int64) * (len(closed) + 1) + window
    order = np.lexsort((start, kernels.values("correlation_id", rows), key))
    rows, names = rows[order], process.whole.names
    series = {
        (names[code[order[run.start]]], int(window[order[run.start]])): range(run.start, run.stop)
        for run in runs(key[order])
    }
    start, end = kernels.times(rows)
    length = np.where(has_times(start, end), kernels.duration[rows], -1)
    whole = "windows" not in file.metadata.options and not file.discarded
    host, selected = file.metadata.host, process.selected_mask("kernels")[rows]
    own_length = length - process.waits("kernels", rows) if process.has_waits("kernels") else length
    return Member(rank, host, whole, series, end, length, own_length, selected)


def match_collectives(candidates: Sequence[Member]) -> Collectives | None:
    """Return None unless several ranks ran collectives."""
    by_rank = defaultdict(list)
    for member in candidates:
        by_rank[member.rank].append(member)
    if len(by_rank) < 2:
        return None
    # A rank may have helper processes, or have been restarted.
    members = [max(by_rank[rank], key=lambda each: len(each.end)) for rank in sorted(by_rank)]
    shared = set.intersection(*(set(member.series) for member in members))
    blocks = [_match(members, key) for key in sorted(shared)]
    # A row per rank, and a column per collective.
    rows = np.concatenate([np.empty((len(members), 0), np.int32), *blocks], axis=1)

    def matrix(column: str) -> Array:
        return np.array([getattr(m, column)[own] for m, own in zip(members, rows, strict=True)])

    rows = rows[:, (matrix("length") >= 0).all(axis=0) & matrix("selected").any(axis=0)]
    # A kernel that was launched early has not arrived until the one before it has ended.
    lengths = matrix("own_length")
    waits = lengths - lengths.min(axis=0)
    alone = (waits == 0).sum(axis=0) == 1
    totals, waited, last = (
        lengths.sum(axis=1),
        waits.sum(axis=1),
        (waits[:, alone] == 0).sum(axis=1),
    )
    with_waits = matrix("length").sum(axis=1)
    least = int(waited.argmin())
    lost, spent = (np.median(np.delete(each, least)) for each in (waited - waited[least], totals))
    clock_offset_ns, clock_error_ns = _clock_offset(members, matrix("end"))
    return {
        "matched": rows.shape[1],
        "ranks": [
            {
                "rank": member.rank,
                "total_ns": int(with_waits[at]),
                "own_ns": int(totals[at]),
                "waited_ns": int(waited[at]),
                "last_to_arrive": int(last[at]),
            }
            for at, member in enumerate(members)
        ],
        "straggler": members[least].rank if lost > _SIGNIFICANT_WAIT * spent else None,
        "clock_offset_ns": clock_offset_ns,
        "clock_error_ns": clock_error_ns,
    }


def _match(members: Sequence[Member], key: tuple[str, int]) -> Array:
    """Every rank launches a communicator's collectives in one order, so the nth meets the nth."""
    series = [member.series[key] for member in members]
    ends = [each.end[own.start : own.stop] for each, own in zip(members, series, strict=True)]
    aligned = all(member.from_the_start for member in members)
    shifts = [0 if aligned else _shift(ends[0], own) for own in ends]
    first = -min(shifts)
    stop = max(first, min(len(rows) - shift for rows, shift in zip(series, shifts, strict=True)))
    offsets = [rows.start + shift for rows, shift in zip(series, shifts, strict=True)]
    return np.add.outer(np.array(offsets, np.int32), np.arange(first, stop, dtype=np.int32))


def _shift(reference: Array, ends: Array) -> int:
    """Return how many collectives sooner a rank began to record than the reference did.

    With the right shift the ends differ by a constant, the clocks' offset, whatever that is.
    """
    shifts = np.array(sorted(range(-_FURTHEST_SHIFT, _FURTHEST_SHIFT + 1), key=abs))
    first = np.maximum(-shifts, 0)
    overlap = np.minimum(len(reference), len(ends) - shifts) - first
    enough = overlap >= max(_LEAST_COMPARED, min(len(reference), len(ends)) // 2)
    if not enough.any():
        return 0
    shifts, first, overlap = (each[enough, None] for each in (shifts, first, overlap))
    places = first + np.arange(_COMPARED) * overlap // _COMPARED
    offsets = np.sort(ends[places + shifts] - reference[places], axis=1)
    spread = offsets[:, 3 * _COMPARED // 4] - offsets[:, _COMPARED // 4]
    # Steps repeat, so a wrong shift can fit nearly as well. The smallest good one wins.
    return int(shifts[np.argmax(spread <= 2 * spread.min()), 0])


def _clock_offset(members: list[Member], ends: Array) -> tuple[int | None, int | None]:
    """Return how far apart the hosts' clocks are, and the error of that estimate, both in ns."""
    by_host = defaultdict(list)
    for at, member in enumerate(members):
        by_host[member.host].append(at)
    if len(by_host) < 2 or not ends.size:
        return None, None
    differences = [ends[rows] - ends[0] for rows in by_host.values()]
    offsets = [np.median(each) for each in differences]
    errors = (np.percentile(abs(each - np.median(each)), 95) for each in differences)
    return round(max(offsets) - min(offsets)), round(max(errors))
