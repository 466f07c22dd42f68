"""The finding for a rank that the others wait for."""

from __future__ import annotations

from gpufl.engine.activity import REPEATS
from gpufl.model.finding import LEAST_NS, Finding, duration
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
