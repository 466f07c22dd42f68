"""Every change between two sets of captures, as the JSON output has it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from gpufl.model.names.short_names import described, fit_names
from gpufl.model.verdict import counted, some_names
from gpufl.tools.diff import conditions, counts
from gpufl.tools.diff.choice import choose
from gpufl.tools.diff.gate import judge
from gpufl.tools.diff.measurement import Kernel, Measurement
from gpufl.tools.diff.names import match_names
from gpufl.tools.diff.noise import Change, Noise, summed
from gpufl.tools.diff.rules import Rules
from gpufl.tools.diff.series import Series
from gpufl.tools.diff.times import compare_times

SCHEMA = 1

Entry = dict[str, Any]
Sides = tuple[list[Kernel | None], list[Kernel | None]]

# Clocks and memory placement move a whole run, which its launches cannot show. Reruns do show it.
_DRIFT_PERCENT = 3
_DRIFT_PERCENT_WITH_RERUNS = 1
_SUMS = ("launches", "measured_ns", "own_ns")
_CHANGES = ("time", "time_per_launch", "instructions", "instructions_per_launch")


class _Captures:
    """Both sides, with their kernels under common names."""

    def __init__(self, sides: Sequence[Sequence[Measurement]], rules: Rules) -> None:
        self.all = [*sides[0], *sides[1]]
        self._split = len(sides[0])
        self._names = match_names([capture.kernels for capture in self.all])
        self.names, self.warnings = choose(self._names, rules)

    def in_pass(self, wanted: str) -> dict[str, Sides]:
        """Each kernel in the captures that have the pass. Empty unless both sides have one."""
        having = [at for at, capture in enumerate(self.all) if wanted in capture.passes]
        before = [at for at in having if at < self._split]
        if not before or not (after := having[len(before) :]):
            return {}
        return {name: (self._find(name, before), self._find(name, after)) for name in self.names}

    def _find(self, name: str, captures: Sequence[int]) -> list[Kernel | None]:
        own_names = ((self.all[at], self._names[at].get(name)) for at in captures)
        return [None if own is None else capture.kernels[own] for capture, own in own_names]

    def name_before(self, name: str) -> str | None:
        return next((each[name] for each in self._names[: self._split] if name in each), None)


def compare(before: Sequence[Measurement], after: Sequence[Measurement], rules: Rules) -> Entry:
    captures = _Captures((before, after), rules)
    unknown = dict.fromkeys((*_SUMS, *_CHANGES, "stalls"))
    kernels = {
        name: {
            "name": name,
            "name_before": captures.name_before(name),
            "status": None,
            "below_minimum": False,
            **unknown,
        }
        for name in captures.names
    }
    total: Entry = {"below_minimum": False}
    total |= dict.fromkeys((*_SUMS, "time", "instructions"))
    _add_times(captures.in_pass("kernel"), kernels, total, rules)
    notes = list(_add_instructions(captures.in_pass("sass"), kernels, total))
    for name, sides in captures.in_pass("pcsampling").items():
        kernels[name]["stalls"] = counts.stall_changes(*sides)

    ranked = sorted(kernels.values(), key=_largest_change_first)
    diff = {
        "schema": SCHEMA,
        "complete": all(capture.complete for capture in captures.all),
        "warnings": [
            *captures.warnings,
            *_moved_by_outliers(total, ranked),
            *conditions.differences(captures.all),
            *conditions.own_warnings(captures.all),
            *(after[0].filter or {}).get("notes", ()),
            *notes,
        ],
        "before": list(map(conditions.describe, before)),
        "after": list(map(conditions.describe, after)),
        "filter": after[0].filter,
        "total": total,
        "kernels": ranked,
    }
    return {**diff, "gate": judge(diff, rules)}


def _add_times(
    timed: Mapping[str, Sides], kernels: Mapping[str, Entry], total: Entry, rules: Rules
) -> None:
    series = {
        name: (_series(before), _series(after))
        for name, (before, after) in timed.items()
        if any(_series([*before, *after]))
    }
    if not series:
        return
    times, whole = compare_times(series)
    for name, sides in series.items():
        launches = ([(each and each.launches) or 0 for each in side] for side in timed[name])
        kernels[name].update(
            launches=_means(*launches),
            measured_ns=_means(*(_spent(side, with_waits=True) for side in sides)),
            own_ns=_means(*(_spent(side, with_waits=False) for side in sides)),
        )
    for key in _SUMS:
        total[key] = _means(
            *([sum(kernels[n][key][s] for n in series)] for s in ("before", "after"))
        )
    for entry in (total, *(kernels[name] for name in series)):
        entry["below_minimum"] = max(entry["own_ns"].values()) < rules.min_duration_ns

    drift = _DRIFT_PERCENT_WITH_RERUNS if whole.run_freedom > 1 else _DRIFT_PERCENT
    judged = [each for name, each in times.items() if not kernels[name]["below_minimum"]]
    noise = Noise(
        [whole, *(levels for each in judged for levels in (each.total, each.per_launch) if levels)],
        (drift if rules.noise_floor is None else rules.noise_floor) / 100,
    )
    total["time"] = noise.change(whole)
    for name, each in times.items():
        entry = kernels[name]
        entry["time"] = noise.change(each.total)
        entry["time_per_launch"] = each.per_launch and noise.change(each.per_launch)
        entry["status"] = _presence(*entry["launches"].values()) or _trend(entry)


def _spent(side: Sequence[Series | None], with_waits: bool) -> list[int]:
    return [
        int(each.measured_ns.sum()) + with_waits * each.waited_ns if each else 0 for each in side
    ]


def _series(side: Sequence[Kernel | None]) -> list[Series | None]:
    return [each.series if each else None for each in side]


def _add_instructions(
    seen: Mapping[str, Sides], kernels: Mapping[str, Entry], total: Entry
) -> Iterator[str]:
    """Yields warnings."""
    totals = {name: counts.instructions(*sides) for name, sides in seen.items()}
    per_launch = {name: counts.instructions_per_launch(*sides) for name, sides in seen.items()}
    known = [each for each in totals.values() if each]
    noise = Noise(filter(None, [*known, *per_launch.values()]), 0)
    if known:
        total["instructions"] = noise.change(summed(known))
    for name, sides in seen.items():
        entry = kernels[name]
        for key, levels in zip(_CHANGES[2:], (totals[name], per_launch[name]), strict=True):
            entry[key] = levels and noise.change(levels)
        if not entry["time"]:
            entry["status"] = _presence(*(any(map(counts.ran_in_sass_pass, s)) for s in sides))

    found = {name: list(filter(None, [*sides[0], *sides[1]])) for name, sides in seen.items()}
    if names := [n for n in seen if not totals[n] and any(each.instructions for each in found[n])]:
        yield (
            f"The instructions of {counted(len(names), 'kernel')} were counted in only some "
            f"captures, and are left out of the totals: {some_names(names)}."
        )
    if names := [name for name in seen if totals[name] and any(map(counts.is_scaled, found[name]))]:
        yield (
            f"The instruction totals of {counted(len(names), 'kernel')} are scaled up from the "
            f"launches that were counted: {some_names(names)}."
        )


def _means(before: Sequence[float], after: Sequence[float]) -> dict[str, float]:
    means = {"before": fmean(before), "after": fmean(after)}
    return {side: int(mean) if mean.is_integer() else mean for side, mean in means.items()}


def _presence(before: float, after: float) -> str | None:
    return None if bool(before) == bool(after) else "new" if after else "gone"


def _trend(kernel: Entry) -> str | None:
    if not kernel["time_per_launch"]:
        return None
    changes: list[Change] = [kernel["time"], kernel["time_per_launch"]]
    moves = [change["percent"] for change in changes if change["beyond_noise"]]
    return "same" if not moves else "slower" if max(moves) > 0 else "faster"


def _largest_change_first(kernel: Entry) -> list[float]:
    changes = (kernel["time"], kernel["instructions"])
    return [-abs(each["after"] - each["before"]) if each else 0 for each in changes]


def _moved_by_outliers(total: Entry, kernels: Sequence[Entry]) -> Iterator[str]:
    """A launch that really did get slower looks like an outlier if it does not recur."""
    moved = {}
    for entry in (total, *kernels):
        change, measured = entry["time"], entry["own_ns"]
        if entry["below_minimum"] or not change or change["percent"] is None:
            continue
        percent = 100 * (measured["after"] / measured["before"] - 1)
        if round(abs(percent - change["percent"]), 3) > change["noise_percent"]:
            moved[entry.get("name")] = f"{percent:+,.1f}% to {change['percent']:+,.1f}%"
    if moved:
        shorts = fit_names(described(each["name"] for each in kernels), 60)
        told = some_names(
            f"{shorts[name] if name else 'all kernels'} from {move}" for name, move in moved.items()
        )
        yield (
            f"Trimming slow launches, taken for outliers, moved a change beyond its noise: {told}. "
            "Reruns on both sides show whether they recur."
        )
