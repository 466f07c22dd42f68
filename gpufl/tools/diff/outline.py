"""What the text and the Markdown of a comparison say, before any markup."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpufl.model.table import NAME, TEXT, WORDED, Column, KernelLink, Table
from gpufl.model.verdict import counted, some_names
from gpufl.model.wording import duration, printable, short_names
from gpufl.reporters.table_notes import NOTICEABLE_WAIT, WAITING

Entry = dict[str, Any]

MORE = "see `gpufl diff --top 0`"
_STALLS_SHOWN = 3
_STATUSES = ("slower", "faster", "new", "gone", "same")
_ORDER = {"slower": -1, "same": 1}  # the rest stay in between, the largest change first
_VERDICTS = {
    "passed": "Gate passed",
    "regression": "Gate FAILED",
    "incomplete": "Gate FAILED on an incomplete capture",
    "nothing_compared": "Gate FAILED with nothing to compare",
}
_SUBJECTS = {"launch": "a launch", "kernel": "all its launches", "total": "all launches"}


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def _change(change: Entry | None) -> str:
    if not change or change["percent"] is None:
        return "-"
    percent, noise = change["percent"], change["noise_percent"]
    # Counts are exact, so a tiny change is still one.
    text = f"{percent:+.1g}%" if not noise and 0 < abs(percent) < 0.05 else f"{percent:+,.1f}%"
    return f"{text} ±{noise:,.1f}" if noise else text


def _measured_change(owner: Entry) -> str:
    before, after = owner["own_ns"]["before"], owner["own_ns"]["after"]
    return f"{after / before - 1:+,.1%}" if before and after else "-"


def _sides(values: Entry, word: Callable[[float], str]) -> list[str]:
    return [word(values[side]) if values[side] else "-" for side in ("before", "after")]


def _from_to(values: Entry, word: Callable[[float], str]) -> str:
    before, after = word(values["before"]), word(values["after"])
    return before if values["before"] == values["after"] else f"{before} -> {after}"


class DiffOutline:
    """Every text that it gives is printable."""

    def __init__(self, diff: Entry, top: int, name_width: int = 80) -> None:
        self._diff, self._top = diff, top or None
        self._names = short_names([kernel["name"] for kernel in diff["kernels"]], name_width)

    def verdict(self) -> tuple[str, str] | None:
        gate = self._diff["gate"]
        return gate and (_VERDICTS[gate["result"]], printable(gate["reason"]))

    def warnings(self) -> list[str]:
        warnings = [printable(warning) for warning in self._diff["warnings"][: self._top]]
        more = len(self._diff["warnings"]) - len(warnings)
        return [*warnings, f"and {more:,} more: {MORE}"] if more else warnings

    def facts(self) -> Iterator[tuple[str, str]]:
        for side in ("before", "after"):
            paths = (
                capture["path"] + ("" if capture["complete"] else " (INCOMPLETE)")
                for capture in self._diff[side]
            )
            devices = (name for capture in self._diff[side] for name in capture["devices"])
            cards = some_names(devices)
            yield side.title(), printable(some_names(paths) + (cards and f", on {cards}"))
        total = self._diff["total"]
        if time := total["time"]:
            launches = _from_to(total["launches"], _count)
            measured = _from_to(total["own_ns"], duration)
            changes = f"{_measured_change(total)}, trimmed {_change(time)}"
            yield "Kernel time", f"{measured} ({changes}); launches: {launches}"
            own = total["own_ns"]
            waited = {side: total["measured_ns"][side] - own[side] for side in own}
            if any(waited[side] > NOTICEABLE_WAIT * own[side] for side in own):
                yield "Left out", f"{_from_to(waited, duration)} of {WAITING}"
        if executed := total["instructions"]:
            yield "Instructions", f"{_from_to(executed, _count)} ({_change(executed)})"
        yield "Kernels", self._census()

    def _census(self) -> str:
        kernels = self._diff["kernels"]
        statuses = Counter(kernel["status"] for kernel in kernels)
        parts = [f"{statuses[status]:,} {status}" for status in _STATUSES if statuses[status]]
        if statuses[None]:
            parts.append(f"{statuses[None]:,} with no times to compare")
        short = sum(kernel["below_minimum"] for kernel in kernels)
        note = f" ({short:,} under --min-duration)" if short else ""
        return (", ".join(parts) or "none") + note

    def tables(self) -> list[Table]:
        sections = [*self._gate(), self._times(), self._instructions(), self._stalls()]
        return [section for section in sections if section.rows]

    def _section(
        self,
        title: str,
        headings: Sequence[str],
        entries: Sequence[Entry],
        cells: Callable[[Entry], Sequence[str]],
        key: str = "name",
    ) -> Table:
        """A heading that starts with "<" is of a column of text."""
        shown = entries[: self._top]
        names = [each[key] or "" for each in shown]
        labels = (self._names.get(name, "(all kernels)") for name in names)
        columns = [Column("Kernel", NAME, labels, links=map(KernelLink, names), elastic=False)]
        rows = list(map(cells, shown))
        for at, heading in enumerate(headings):
            kind, optional = TEXT if heading[0] == "<" else WORDED, heading in ("Before", "After")
            values = (row[at] for row in rows)
            columns.append(Column(heading.lstrip("<"), kind, values, optional=optional))
        return Table(title, columns, len(entries) - len(shown))

    def _gate(self) -> Iterator[Table]:
        if not (gate := self._diff["gate"]):
            return
        timed = gate["measure"] == "time"
        word, what = (duration, "Trimmed time") if timed else (_count, "Instructions")
        for key, title in (
            ("regressions", "Regressions"),
            ("within_noise", "Above the limit but within the noise: compare more captures"),
        ):
            yield self._section(
                title,
                (f"<{what} of", "Before", "After", "Change"),
                gate[key],
                lambda check: [_SUBJECTS[check["of"]], *_sides(check, word), _change(check)],
                key="kernel",
            )

    def _times(self) -> Table:
        timed = (kernel for kernel in self._diff["kernels"] if kernel["time"])
        return self._section(
            "Kernel time, as measured and trimmed of outliers",
            ("<Is", "Launches", "Before", "After", "Change", "Trimmed", "Per launch"),
            sorted(timed, key=lambda kernel: _ORDER.get(kernel["status"], 0)),
            lambda kernel: [
                kernel["status"] or "-",
                _from_to(kernel["launches"], _count),
                *_sides(kernel["own_ns"], duration),
                _measured_change(kernel),
                _change(kernel["time"]),
                _change(kernel["time_per_launch"]),
            ],
        )

    def _instructions(self) -> Table:
        def moved(kernel: Entry) -> float:
            whole, launch = kernel["instructions"], kernel["instructions_per_launch"]
            changes = (
                each for each in (whole, launch) if each and each["beyond_noise"] is not False
            )
            return float(max((abs(each["after"] - each["before"]) for each in changes), default=0))

        def cells(kernel: Entry) -> list[str]:
            whole = kernel["instructions"]
            return [
                kernel["status"] if kernel["status"] in ("new", "gone") else "changed",
                *(_sides(whole, _count) if whole else "--"),
                _change(whole),
                _change(kernel["instructions_per_launch"]),
            ]

        changed = sorted(filter(moved, self._diff["kernels"]), key=moved, reverse=True)
        title = f"Warp instructions changed in {counted(len(changed), 'kernel')}"
        return self._section(
            title, ("<Is", "Before", "After", "Change", "Per launch"), changed, cells
        )

    def _stalls(self) -> Table:
        def cells(kernel: Entry) -> list[str]:
            moves = (
                f"{printable(each['stall'])} {_from_to(each, '{:.0%}'.format)}"
                for each in kernel["stalls"][:_STALLS_SHOWN]
            )
            return [", ".join(moves)]

        changed = [kernel for kernel in self._diff["kernels"] if kernel["stalls"]]
        title = f"Stalls changed in {counted(len(changed), 'kernel')}"
        return self._section(title, ("<Share of samples",), changed, cells)
