"""The verdict for CI."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gpufl.model.verdict import counted, some_names
from gpufl.tools.diff.noise import Change
from gpufl.tools.diff.rules import Rules

Entry = dict[str, Any]

_PASS_OF_MEASURE = {"time": "kernel", "instructions": "sass"}


def judge(diff: Entry, rules: Rules) -> Entry | None:
    if (limit := rules.fail_above) is None:
        return None
    checks = list(_checks(diff, rules))
    above = sorted((each for each in checks if each["percent"] > limit), key=_largest_first)
    regressions = [each for each in above if each["beyond_noise"]]
    if not diff["complete"]:
        result, reason = "incomplete", _why_incomplete(diff)
    elif not checks:
        result, reason = "nothing_compared", _why_nothing(diff, rules)
    elif regressions:
        result = "regression"
        reason = f"{len(regressions):,} of {counted(len(checks), 'check')} of {rules.measure} "
        reason += f"rose by more than {limit:g}%, and beyond the noise."
    else:
        result = "passed"
        reason = f"In {counted(len(checks), 'check')} of {rules.measure}, nothing rose by more "
        reason += f"than {limit:g}% and beyond the noise."
    return {
        "result": result,
        "reason": reason,
        "fail_above": limit,
        "measure": rules.measure,
        "scope": rules.scope,
        "min_duration_ns": rules.min_duration_ns,
        "checks": len(checks),
        "regressions": regressions,
        "within_noise": [each for each in above if not each["beyond_noise"]],
    }


def _largest_first(check: Entry) -> float:
    return float(-check["percent"])


def _checks(diff: Entry, rules: Rules) -> Iterator[Entry]:
    candidates: list[tuple[Entry, str, Change | None]] = []
    if rules.scope != "launch":
        candidates.append((diff["total"], "total", diff["total"][rules.measure]))
    for kernel in diff["kernels"] if rules.scope != "total" else ():
        candidates.append((kernel, "launch", kernel[f"{rules.measure}_per_launch"]))
        if rules.scope == "all":
            candidates.append((kernel, "kernel", kernel[rules.measure]))
    for owner, of, change in candidates:
        if change and change["percent"] is not None and not owner["below_minimum"]:
            yield {"kernel": owner.get("name"), "of": of, **change}


def _why_incomplete(diff: Entry) -> str:
    paths = (each["path"] for each in (*diff["before"], *diff["after"]) if not each["complete"])
    return f"What is missing from {some_names(paths)} could hide a regression. Capture again."


def _why_nothing(diff: Entry, rules: Rules) -> str:
    needed = _PASS_OF_MEASURE[rules.measure]
    for side in ("before", "after"):
        if not any(needed in capture["passes"] for capture in diff[side]):
            return (
                f"A gate on {rules.measure} needs the {needed} pass, which {side.upper()} lacks. "
                f"Capture with --pass {needed}, or change --gate-on."
            )
    if not diff["kernels"]:
        return "No kernel is left to compare. Check --kernel, --skip-kernel and the filters."
    if diff["total"]["below_minimum"] or all(each["below_minimum"] for each in diff["kernels"]):
        return "No kernel ran for as long as --min-duration. Lower it, or run more work."
    return f"No kernel's {rules.measure} could be compared between the two sides."
