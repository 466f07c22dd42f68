"""The rules of a comparison, and the gate that passes or fails it by them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpufl.model.verdict import counted, some_names
from gpufl.tools.diff.measurement import Measurement, mix_replays_and_nodes
from gpufl.tools.diff.types import SIDES, Check, Diff, Gate, Measure, Result, Scope, Subject

_PASS_OF_MEASURE = {"time": "kernel", "instructions": "sass"}
_NEVER_PASSES = 50  # A total that rose by this percentage needs more than the benefit of the doubt.
_TOTALS: dict[Subject, str] = {
    "step": "The steady step",
    "mean_step": "The mean step",
    "loop": "The loop's time",
    "wall": "The wall time",
    "total": "The kernel time",
}


@dataclass(frozen=True)
class Rules:
    """What to compare, and what counts as a regression."""

    fail_above: float | None = None  # This is in percent. Without it there is no gate.
    measure: Measure = "time"
    scope: Scope | None = None  # The default depends on the filters and the steps.
    min_duration_ns: int = 0
    noise_floor: float | None = None  # This is in percent. The default depends on the reruns.
    kernel: str | None = None  # These two are printed names or regular expressions.
    skip_kernel: str | None = None


@dataclass
class Case:
    """What the gate is to judge."""

    scope: Scope
    checks: list[Check] = field(default_factory=list)
    # These totals have the warm-up in them, and count only if they rose by half or in every rerun.
    backstops: list[Check] = field(default_factory=list)
    obstacle: str | None = None  # This says why the checks are not enough to pass.


def judge(
    diff: Diff, case: Case, rules: Rules, runs: tuple[Sequence[Measurement], Sequence[Measurement]]
) -> Gate | None:
    """Return the gate's verdict, or None if the rules set up no gate."""
    if (limit := rules.fail_above) is None:
        return None
    reruns = min(map(len, runs))
    above = [each for each in case.checks if _rise(each) > limit]
    if not any(each["beyond_noise"] for each in above):
        above += [
            each
            for each in case.backstops
            if _rise(each) > limit and (_is_large(each) or (reruns > 1 and each["beyond_noise"]))
        ]
    # Wall time comes first, and then the largest rise.
    above.sort(key=lambda each: (each["of"] in ("launch", "kernel", "total"), -_rise(each)))
    regressions = [each for each in above if each["beyond_noise"]]
    count = len(case.checks) + sum(each not in case.checks for each in above)
    checks = f"{counted(count, 'check')} of {rules.measure}"
    result: Result
    if flaw := _flaw(*runs):
        result, reason = flaw
    elif regressions:
        result = "regression"
        reason = f"{len(regressions):,} of {checks} rose by more than {limit:g}%, and beyond the "
        reason += "noise."
    elif large := next(filter(_is_large, above), None):
        result, reason = "undecided", _what_to_record(large, diff, case.scope, reruns)
    elif not case.checks:
        result, reason = "nothing_compared", _why_nothing(diff, rules)
    elif case.obstacle:
        result, reason = "undecided", case.obstacle
    else:
        result = "passed"
        reason = f"In {checks}, nothing rose by more than {limit:g}% and beyond the noise."
    return {
        "result": result,
        "reason": reason,
        "fail_above": limit,
        "measure": rules.measure,
        "scope": case.scope,
        "min_duration_ns": rules.min_duration_ns,
        "checks": count,
        "regressions": regressions,
        "within_noise": [each for each in above if not each["beyond_noise"]],
    }


def _rise(check: Check) -> float:
    return check["percent"] or 0


def _is_large(check: Check) -> bool:
    return check["of"] in _TOTALS and _rise(check) >= _NEVER_PASSES


def _flaw(before: Sequence[Measurement], after: Sequence[Measurement]) -> tuple[Result, str] | None:
    """Return the verdict on runs that cannot pass, whatever they show."""
    # A job that always ends its workers with SIGTERM has not failed.
    is_habit = all(run.terminated_worker for run in before)
    for run in after:
        if failure := run.failure or (not is_habit and run.terminated_worker):
            reason = (
                f"The run in {run.path} did not succeed: {failure}. Mend it, and capture again."
            )
            return "incomplete", reason
    runs = [*before, *after]
    if paths := some_names(run.path for run in runs if run.complete is False):
        return "incomplete", f"What is missing from {paths} could hide a regression. Capture again."
    # No profiler's trace proves that it is complete, so one that was read whole is judged.
    if paths := some_names(run.path for run in runs if run.complete is None and not run.imported):
        return "unproven", f"If anything is missing from {paths}, it could hide a regression."
    if mix_replays_and_nodes(runs):
        return "nothing_compared", "The values of --graphs differ. Record both sides with the same."
    return None


def _what_to_record(check: Check, diff: Diff, scope: Scope, reruns: int) -> str:
    subject = _TOTALS[check["of"]] if diff["total"]["time"] or diff["wall"] else "The total"
    rose = f"{subject} rose by {_rise(check):,.0f}%"
    if scope == "launch":
        return (
            f"{rose}, but only the cost of a launch was judged. Record the same work on each side, "
            "and give --scope all."
        )
    if check["of"] == "loop" and diff["steps"]:
        return f"{rose}, in more steps that are shorter. Record the same number on each side."
    more = "three runs" if reruns < 3 else "more runs"
    remedy = f"Record {more} of each side, and give them to --before and --after."
    if diff["steps"] and not check["per_step"]:
        return (
            f"{rose} outside the steady steps, which may be chance. {remedy} Or leave that time "
            "out with --steps steady."
        )
    return f"{rose}, but so unevenly that it may be chance. {remedy}"


def _why_nothing(diff: Diff, rules: Rules) -> str:
    needed = _PASS_OF_MEASURE[rules.measure]
    for side in SIDES:
        if not any(needed in capture["passes"] for capture in diff[side]):
            return (
                f"A gate on {rules.measure} needs the {needed} pass, which {side.upper()} lacks. "
                f"Capture with --pass {needed}, or change --gate-on."
            )
    if not (diff["kernels"] or diff["filter"] or rules.kernel or rules.skip_kernel):
        return (
            "Neither side has a kernel. Record work on the GPU, and with torch.profiler add "
            "ProfilerActivity.CUDA to its activities."
        )
    if not diff["kernels"]:
        return "No kernel is left to compare. Check --kernel, --skip-kernel and the filters."
    if diff["total"]["below_minimum"] or all(each["below_minimum"] for each in diff["kernels"]):
        return "No kernel ran for as long as --min-duration. Lower it, or run more work."
    return f"No kernel's {rules.measure} could be compared between the two sides."
