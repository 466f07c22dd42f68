"""The JSON of a run."""

from __future__ import annotations

from typing import Any

from gpufl.tools.load import checks
from gpufl.tools.load.plan import IDLE, Plan
from gpufl.tools.load.vigil import Vigil
from gpufl.tools.load.walk import Walk

SCHEMA = 1


def results_of(plan: Plan, walk: Walk, vigil: Vigil) -> dict[str, Any]:
    phases, error = walk.phases[:], vigil.error  # a stuck walk may yet go on
    # torchrun signals the last ranks when the first has ended with a failed check.
    signal = None if walk.is_whole else vigil.signal
    ran = {of_ranks[0]["regime"] for of_ranks in phases if not of_ranks[0]["skipped"]}
    any_skipped = any(of_ranks[0]["skipped"] for of_ranks in phases)
    if any_skipped and ran <= {IDLE} and not (error or signal):
        reasons = {each[0]["regime"]: each[0]["skipped"] for each in phases if each[0]["skipped"]}
        error = "Every regime was skipped. " + " ".join(f"{r}: {why}" for r, why in reasons.items())
    ranks = [
        {**member, "phases": [of_ranks[rank] for of_ranks in phases]}
        for rank, member in enumerate(walk.members)
    ]
    return {
        "schema": SCHEMA,
        "ended": "error" if error else "interrupted" if signal else "finished",
        "error": error,
        "signal": signal,
        "verification": checks.verdict(checks_in(ranks)) if plan.verify else None,
        "xid": None,
        "options": plan._asdict(),
        "ranks": ranks,
    }


def checks_in(ranks: list[dict[str, Any]]) -> list[checks.Check]:
    """Each with its rank and regime."""
    return [
        {**check, "rank": rank["rank"], "regime": phase["regime"]}
        for rank in ranks
        for phase in rank["phases"]
        for check in phase["checks"] or ()
    ]
