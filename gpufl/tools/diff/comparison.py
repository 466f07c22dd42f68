"""Gathers every change between two sets of runs into the JSON output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpufl.tools.diff import conditions
from gpufl.tools.diff.basis import choose_basis
from gpufl.tools.diff.checks import Comparison, judged_total, make_case
from gpufl.tools.diff.counters import counter_changes
from gpufl.tools.diff.counts import add_instructions, stall_changes
from gpufl.tools.diff.explaining import explain
from gpufl.tools.diff.explanation.memory import memory_change
from gpufl.tools.diff.gate import Rules, judge
from gpufl.tools.diff.matching import MatchedCaptures
from gpufl.tools.diff.measurement import Kernel, Measurement, mix_replays_and_nodes
from gpufl.tools.diff.noise import Noise
from gpufl.tools.diff.series import side_means
from gpufl.tools.diff.times import PairedSteps, Times, compare_times, showing_drift
from gpufl.tools.diff.types import SIDES, Change, Diff, KernelDiff, Status, Totals
from gpufl.tools.diff.wall import compare_loops, compare_steps, compare_wall

SCHEMA = 1


def compare(
    before: Sequence[Measurement],
    after: Sequence[Measurement],
    rules: Rules,
    explained: bool = True,
) -> Diff:
    """The explanation reads a part of each run again, so it can be left out."""
    captures = MatchedCaptures(before, after, rules)
    total: Totals = {
        "below_minimum": False,
        "launches": None,
        "measured_ns": None,
        "own_ns": None,
        "time": None,
        "launches_per_step": None,
        "time_per_step": None,
        "instructions": None,
    }
    kernels: dict[str, KernelDiff] = {
        name: {
            "name": name,
            "name_before": captures.name_before(name),
            "status": None,
            "below_minimum": False,
            "launches": None,
            "measured_ns": None,
            "own_ns": None,
            "time": None,
            "time_per_launch": None,
            "launches_per_step": None,
            "time_per_step": None,
            "instructions": None,
            "instructions_per_launch": None,
            "stalls": None,
            "counters": None,
        }
        for name in captures.names
    }
    compared = _add_times(captures, len(before), kernels, total, rules)
    count_warnings = add_instructions(captures.in_pass("sass"), kernels, total)
    for name, sides in captures.in_pass("pcsampling").items():
        kernels[name]["stalls"] = stall_changes(sides)
    for name, sides in captures.in_pass("counters").items():
        kernels[name]["counters"] = counter_changes(sides)

    runs, split, basis = compared.runs, compared.split, compared.basis
    has_times = 0 < split < len(runs) and all(run.timelines for run in runs)
    verdicts, selected = {capture.complete for capture in captures.all}, after[0].filter
    diff: Diff = {
        "schema": SCHEMA,
        "complete": None if verdicts - {True} == {None} else all(verdicts),
        "warnings": [
            *captures.warnings,
            *([f"{basis.note} Steps are not compared."] if basis.note else ()),
            *conditions.differences(captures.all),
            *conditions.own_warnings(captures.all),
            *(selected["notes"] if selected else ()),
            *count_warnings,
        ],
        "before": conditions.describe(before),
        "after": conditions.describe(after),
        "filter": selected,
        "steps": compare_steps(runs, split, compared.noise) if basis.by_steps else None,
        "loop": compare_loops(runs, split, compared.noise) if basis.by_loops else None,
        "wall": compare_wall(runs, split, compared.noise) if has_times else None,
        "explanation": None,
        "memory": memory_change(*([run.peak for run in side] for side in (before, after))),
        "total": total,
        "kernels": list(kernels.values()),
        "gate": None,
    }
    if explained:
        diff["explanation"] = explain(diff, runs, split, captures.common_names())
    for entry in () if mix_replays_and_nodes(runs) else kernels.values():
        entry["status"] = entry["status"] or _status(entry, judged_total(entry, diff, compared)[0])
    diff["kernels"].sort(key=_largest_change_first)
    if rules.fail_above is not None:
        diff["gate"] = judge(diff, make_case(diff, compared, rules), rules, (before, after))
    return diff


def _add_times(
    captures: MatchedCaptures,
    before: int,
    kernels: Mapping[str, KernelDiff],
    total: Totals,
    rules: Rules,
) -> Comparison:
    """Fill in the kernels' launches and times. The first `before` captures are of that side."""
    runs = [run for run in captures.all if "kernel" in run.passes]
    split = sum("kernel" in run.passes for run in captures.all[:before])
    seen = {name: [*sides[0], *sides[1]] for name, sides in captures.in_pass("kernel").items()}
    timed = {name: [each.finished if each else None for each in own] for name, own in seen.items()}
    timed = {name: launches for name, launches in timed.items() if any(launches)}
    basis = choose_basis(runs if 0 < split < len(runs) else [], captures.launches())
    floor = None if rules.noise_floor is None else rules.noise_floor / 100
    compared = Comparison(
        runs,
        split,
        basis,
        Noise([], len(runs), 0, floor),
        captures.has_all_kernels,
        captures.all[0].selection,
    )
    if not timed:
        return compared

    for name in timed:
        _add_measured(kernels[name], seen[name], split)
    for key in ("launches", "measured_ns", "own_ns"):
        parts = list(filter(None, [kernels[name][key] for name in timed]))
        total[key] = side_means([sum(part[side] for part in parts) for side in SIDES], 1)
    for totals in (total, *kernels.values()):
        if own := totals["own_ns"]:
            totals["below_minimum"] = max(own["before"], own["after"]) < rules.min_duration_ns

    steps = PairedSteps(runs) if basis.by_steps else None
    idle_ns = sum(each.idle_ns for each in runs[0].timelines)
    times, whole = compare_times(timed, split, steps, idle_ns)
    judged = [each for name, each in times.items() if not kernels[name]["below_minimum"]]
    noise = compared.noise = Noise(showing_drift(judged), len(runs), 2 * len(judged), floor)
    total["time"] = noise.of_whole(whole.total.by_reruns())
    total["time_per_step"] = noise.of_whole(whole.per_step.by_reruns()) if whole.per_step else None
    total["launches_per_step"] = whole.launches_per_step
    for name, each in times.items():
        _add_changes(kernels[name], each, noise)
    return compared


def _add_measured(entry: KernelDiff, runs: Sequence[Kernel | None], split: int) -> None:
    finished = [each.finished if each else None for each in runs]
    own = [each.total_ns if each else 0 for each in finished]
    waited = [each.waited_ns if each else 0 for each in finished]
    entry["launches"] = side_means([(each and each.launches) or 0 for each in runs], split)
    entry["own_ns"] = side_means(own, split)
    entry["measured_ns"] = side_means(list(map(sum, zip(own, waited, strict=True))), split)


def _add_changes(entry: KernelDiff, times: Times, noise: Noise) -> None:
    entry["time"] = noise.of_kernel(times.total)
    entry["time_per_launch"] = noise.of_kernel(times.per_launch) if times.per_launch else None
    entry["time_per_step"] = noise.of_kernel(times.per_step) if times.per_step else None
    entry["launches_per_step"] = times.launches_per_step


def _status(kernel: KernelDiff, total: Change | None) -> Status | None:
    launches = kernel["launches"]
    if launches and bool(launches["before"]) != bool(launches["after"]):
        return "new" if launches["after"] else "gone"
    if not kernel["time_per_launch"]:
        return None
    changes = (total, kernel["time_per_launch"])
    moves = [each["percent"] or 0 for each in changes if each and each["beyond_noise"]]
    return "same" if not moves else "slower" if max(moves) > 0 else "faster"


def _largest_change_first(kernel: KernelDiff) -> list[float]:
    changes = (kernel["time_per_step"], kernel["time"], kernel["instructions"])
    return [-abs(each["after"] - each["before"]) if each else 0 for each in changes]
