"""The tables of the warm-up's causes and of the slow steps."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.table import (
    DURATION,
    INSTANT,
    NUMBER,
    SHARE,
    TEXT,
    Column,
    PeriodLink,
    Place,
    Table,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, file_and_line, ratio
from gpufl.sections.section import Report
from gpufl.sections.steps.types import Difference, Keys, Steps

_MOST_SHOWN = 2  # A slow step has a row for this many of its differences.


def step_tables(report: Report[Keys], steps: Steps) -> Iterator[Table]:
    yield _slow_steps(report, steps)
    causes, whole_ns = steps["warm_up_causes"], steps["warm_up_ns"]
    columns = [
        Column("Cause", TEXT, (each["what"] for each in causes)),
        Column("Time", DURATION, (each["duration_ns"] for each in causes)),
        Column("Share", SHARE, (ratio(each["duration_ns"], whole_ns) for each in causes)),
    ]
    title = f"Warm-up: {duration(whole_ns)} before step {steps['warm_up_steps']:,}"
    notes = []
    if steps["after_ns"] > steps["median_ns"]:
        notes.append(f"The work goes on for {duration(steps['after_ns'])} after the last step.")
    yield Table(title, columns, notes=notes, place=Place.DETAILS)


def _slow_steps(report: Report[Keys], steps: Steps) -> Table:
    slow, origin = report.first(steps["slow"])[0], report.summary["origin_ns"] or 0
    rows = [(step, each) for step in slow for each in step["differences"][:_MOST_SHOWN]]
    periods = [PeriodLink(s["process"], s["start_ns"] - origin, s["duration_ns"]) for s, _ in rows]
    columns = [
        Column("Step", NUMBER, (step["number"] for step, _ in rows)),
        Column("Time", DURATION, (each.duration_ns for each in periods), links=periods),
        Column("At", INSTANT, (each.start_ns for each in periods), optional=True),
        Column("Extra", DURATION, (each["duration_ns"] for _, each in rows)),
        Column("Cause", TEXT, (_in_words(report, each) for _, each in rows), elastic=True),
    ]
    notes = []
    if others := steps["other_steps"]:
        notes.append(
            f"Not counted as steady: {duration(steps['other_ns'])} in {counted(others, 'step')} "
            "with a rare stall or with other work, such as evaluation, a checkpoint or a prefill."
        )
    return Table(
        f"Slow steps: the typical one takes {duration(steps['typical']['duration_ns'])}",
        columns,
        steps["slow_count"] - len(slow),
        notes=notes,
        place=Place.DETAILS,
    )


def _in_words(report: Report[Keys], difference: Difference) -> str:
    name, site = difference["name"], difference["call_site"]
    where = f" at {file_and_line(site['file'], site['line'])}" if site else ""
    if difference["host"]:
        return f"idle in {difference['host']}{where}"
    if count := difference["launches"]:
        of = f" of {report.short(name)}" if name else ""
        return f"{count:,} more {'launch' if count == 1 else 'launches'}{of}{where}"
    return f"longer {report.short(name) if name else 'work'}{where}"
