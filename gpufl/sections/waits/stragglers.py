"""The finding about a rank that the others keep waiting for."""

from __future__ import annotations

from gpufl.engine.activity import REPEATS
from gpufl.model.finding import LEAST_NS, Finding, duration
from gpufl.sections.ranks import Collectives, SteadyCollectives
from gpufl.sections.section import Context

_LEAST_SHARE = 0.05


def straggler_finding(collectives: Collectives | None, context: Context) -> Finding | None:
    if not collectives:
        return None
    judged: Collectives | SteadyCollectives = collectives
    steps, working_ns = context.steps / len(collectives["ranks"]), context.working_ns
    if context.steps and (steady := collectives["steady"]):
        judged, steps = steady, steady["steps"]
        working_ns = steady["steps_ns"] * len(steady["ranks"])
    ranks, matched = judged["ranks"], judged["matched"]
    if judged["straggler"] is None or matched < REPEATS:
        return None
    late = next(each for each in ranks if each["rank"] == judged["straggler"])
    # One long wait, as for a rank that compiles, does not make a straggler. Nor does chance.
    if late["last_to_arrive"] < min(0.75, max(0.25, 2 / len(ranks))) * matched:
        return None
    waited_ns = sum(each["waited_ns"] - late["waited_ns"] for each in ranks)
    if not working_ns or waited_ns < max(_LEAST_SHARE * working_ns, LEAST_NS):
        return None
    each_ns = waited_ns / (len(ranks) - 1)
    others = "The other rank" if len(ranks) == 2 else "On average, each other rank"
    return Finding(
        "straggler",
        f"the other ranks wait for rank {late['rank']}",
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
        saves_ns=round(each_ns / max(steps, 1)),
    )
