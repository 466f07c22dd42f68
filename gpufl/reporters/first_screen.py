"""What every format says first: how long a step takes, where that time goes, and what to change."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from gpufl.model.names.families import is_whole_replay
from gpufl.model.names.short_names import cut
from gpufl.model.selection import ALL, STEADY
from gpufl.model.summary import FindingEntry, SourceLine
from gpufl.model.table import (
    DURATION,
    NAME,
    SHARE,
    TEXT,
    WORDED,
    CallSiteLink,
    Column,
    Kind,
    Table,
    figure,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import clip, duration, file_and_line, flop_rate, percent, ratio
from gpufl.reporters.overview import imported_from, time_spent
from gpufl.sections.communication.tables import step_line
from gpufl.sections.counters.figures import NEAR_PEAK_PERCENT
from gpufl.sections.counters.reasons import Obstacle
from gpufl.sections.counters.tables import verdict_columns
from gpufl.sections.kernels import kernel_ns, kernel_table
from gpufl.sections.memory.notice import peak_in_words
from gpufl.sections.section import Report
from gpufl.sections.stacks.columns import label, line_command
from gpufl.sections.stacks.tables import call_sites_table, first_line, gpu_ns
from gpufl.sections.steps.phases.lines import UNNAMED
from gpufl.sections.steps.types import Phase, Steps
from gpufl.sections.summary import Summary

_LINES_SHOWN, _KERNELS_SHOWN = 7, 5
_WARM_UP_CAUSES, _KERNELS_NAMED, _LONGEST_NAME = 2, 3, 32
_LEAST_TFLOPS = 1e-4  # Less would be shown as 0.
_BY_LINE, _MAIN_WORK = "Largest lines", "main_work"
_REMARKS = (_MAIN_WORK, "too_few_samples")
_TOO_FEW_LAUNCHES = (
    "Some counters need more launches of a kernel. For all of them, repeat the work ten times."
)
_SCRIPT = re.compile(r"[^-\s]\S*\.(?:py|sh|ipynb)")
_CARD_MODEL = re.compile(r"NVIDIA ([A-Z]+\d+[A-Z]*)\b")
_SAID_WITH_A_VOWEL = re.compile(r"[AEFHILMNORSX][A-Z\d]|[AEIOU][a-z]")


def subject(summary: Summary) -> str:
    """Return what ran, and where, such as "train.py on an H100"."""
    processes, words = summary["processes"], summary["command"] or []
    module = words[2:3] if words[1:2] == ["-m"] else []
    programs = (each["program"] for each in processes)
    program = next(
        filter(None, (*filter(_SCRIPT.fullmatch, words), *module, *words, *programs)), ""
    )
    cards = Counter(device["name"] for each in processes for device in each["devices"])
    where = ""
    if card := next((name for name, _ in cards.most_common() if name), None):
        model = match[1] if (match := _CARD_MODEL.match(card)) else card.removeprefix("NVIDIA ")
        where = f"on {'an' if _SAID_WITH_A_VOWEL.match(model) else 'a'} {clip(model, 30)}"
        if len(ranks := {each["rank"] for each in processes} - {None}) > 1:
            where = f"in {len(ranks):,} ranks on {clip(model, 30)}"
    return " ".join(filter(None, (clip(program.rpartition("/")[2], 40), where)))


def headline(report: Report[Summary]) -> list[str]:
    """Return a few lines about the steady state, or about the whole run if it has none."""
    if steps := report.summary["steps"]:
        return [
            *_about_steps(report, steps),
            *peak_in_words(report),
            *_about_pauses(report.summary),
        ]
    if not (spent := time_spent(report)):
        return list(peak_in_words(report))
    idle = sum(each.share for each in spent.activities if each.name == "idle")
    kernels = counted(
        sum(each["launches"] or 0 for each in report.summary["kernels"]),
        _launch_noun(report.summary),
    )
    mean = "" if len(report.summary["time"] or ()) == 1 else " on average"
    whole = "trace" if imported_from(report.summary) else "run, with its start-up"
    return [
        "No whole step is selected, so this is all of the selection"
        if report.summary["filter"]
        else f"Nothing repeats, so this is the whole {whole}",
        f"Run {duration(spent.span_ns)}, GPU idle {idle:.0%}{mean}, {kernels}",
        *peak_in_words(report),
        *_about_pauses(report.summary),
    ]


def _launch_noun(summary: Summary) -> str:
    """A graph's whole replay counts as one, and must not be called a kernel."""
    has_replays = any(is_whole_replay(each["name"]) for each in summary["kernels"])
    return "launch" if has_replays else "kernel"


def _about_pauses(summary: Summary) -> Iterator[str]:
    """A pause also keeps the host from running ahead of the GPU, which no subtraction mends."""
    if not (pauses := summary["pauses"]):
        return
    steps, count = summary["steps"], pauses["launches"]
    launches = f"{count:,} {'launch' if count == 1 else 'launches'}"
    each = " a process" if pauses["processes"] > 1 else ""
    paused = duration(pauses["total_ns"] / pauses["processes"])
    line = f"Left out: {paused}{each} of gpufl's pauses to measure {launches}"
    if steps and not steps["judged_paused"]:
        if later := steps["paused_after_warm_up"]:
            line += f", and {counted(later, 'paused step')} after the warm-up"
        elif steps["paused_steps"]:
            line += ", all before the steady steps"
        yield line
        return
    yield line
    if steps:
        yield "Pauses still slow these steps. For true times, run more steps or use --pass kernel"
    elif count:
        yield "Pauses can still add idle time. For the true figure, use --pass kernel"


def _about_steps(report: Report[Summary], steps: Steps) -> Iterator[str]:
    chosen, typical = report.summary["filter"], steps["typical"]
    named = chosen is not None and chosen["steps"] not in (None, STEADY, ALL)
    left_out = steps["warm_up_steps"] + steps["other_steps"]
    only_steady = not named and steps["count"] <= steps["total"] - left_out
    noun = "steady step" if only_steady and not steps["judged_paused"] else "step"
    first = (
        f"Step {duration(steps['median_ns'])} (p95 {duration(steps['p95_ns'])}), "
        f"{counted(steps['count'], noun)}"
    )
    if len({each["process"] for each in report.summary["time"] or ()}) > 1:
        first += f" of {report.process(typical['process']).lower()}"
    yield first
    if only_steady and steps["warm_up_ns"]:
        causes = steps["warm_up_causes"][:_WARM_UP_CAUSES]
        parts = ", ".join(f"{each['what']} {duration(each['duration_ns'])}" for each in causes)
        count = f" ({steps['warm_up_steps']:,} steps)" if steps["warm_up_steps"] > 1 else ""
        yield f"{duration(steps['warm_up_ns'])} of warm-up left out{count}{parts and f': {parts}'}"
    if only_steady and (also := _also_left_out(steps)):
        yield f"Also left out: {also}"
    mfu = steps["mfu"]
    figures = (
        mfu and f"MFU {mfu:.{0 if mfu >= 0.1 else 1}%} of the GPU's peak",
        (tflops := steps["tflops"] or 0) >= _LEAST_TFLOPS and flop_rate(tflops * 1e12),
        f"GPU idle {steps['idle_ns'] / max(typical['duration_ns'], 1):.0%}",
        f"{counted(steps['launches'], _launch_noun(report.summary))} a step",
    )
    yield ", ".join(each for each in figures if each)
    yield from filter(None, [step_line(report.summary)])


def _also_left_out(steps: Steps) -> str:
    """Return what is neither warm-up nor steady. A short ending is not worth a word."""
    ending_ns = steps["after_ns"] * (10 * steps["after_ns"] > steps["count"] * steps["median_ns"])
    others = counted(steps["other_steps"], "unusual step")
    parts = (
        steps["other_steps"] and f"{duration(steps['other_ns'])} in {others}",
        ending_ns and f"{duration(ending_ns)} after the loop",
    )
    return ", ".join(each for each in parts if each)


def costs(report: Report[Summary]) -> Table | None:
    """Return where the time goes: by phase, or else by line or by kernel."""
    summary, steps = report.summary, report.summary["steps"]
    if steps and steps["phases"]:
        return _phases(steps, steps["phases"])
    if steps:
        names = [each["what"] for each in steps["largest_work"]]
        times = [each["duration_ns"] for each in steps["largest_work"]]
        whole = steps["typical"]["duration_ns"]
        columns = [
            report.name_column("Kernel", names, elastic=True),
            Column("Time a step", DURATION, times),
            Column("Share", SHARE, (ratio(ns, whole) for ns in times)),
        ]
        return Table("Largest kernels of a step", columns)
    lines = call_sites_table(Report(summary, _LINES_SHOWN))
    if lines.rows and gpu_ns(summary):
        return Table(_BY_LINE, lines.columns)
    kernels = kernel_table(report, summary["kernels"][:_KERNELS_SHOWN], 0)
    for column in kernels.columns:
        del column.cells[_LINES_SHOWN:]  # A kernel has a row for each build.
    return Table("Largest kernels", kernels.columns) if kernels.rows else None


def peaks(report: Report[Summary]) -> Table | None:
    """Return the largest kernels with their share of the peak and their bound, if any has those."""
    if not (limits := report.summary["limits"]) or not limits["gpu_ns"]:
        return None
    return Table("Largest kernels", verdict_columns(report, limits["kernels"][:_KERNELS_SHOWN]))


def _phases(steps: Steps, phases: Sequence[Phase]) -> Table:
    step_ns = steps["typical"]["duration_ns"]
    unit, scale = ("ms", 1e6) if step_ns >= 1e6 else ("us", 1e3)
    digits = 1 if step_ns >= 20 * scale else 2
    time: Kind[int] = figure(lambda ns: f"{ns / scale:,.{digits}f}")
    lines = [each["call_site"] for each in phases]
    links = (CallSiteLink(e["file"], e["line"]) if e and e["line"] else None for e in lines)
    columns = [
        Column("Phase", TEXT, (clip(each["name"], 40) for each in phases), elastic=True),
        Column("Line", NAME, (label(each) if each else "" for each in lines), links=links),
        Column(f"Wall {unit}", time, (each["wall_ns"] for each in phases)),
        Column("GPU busy", time, (each["busy_ns"] for each in phases)),
        Column("Idle", time, (each["wall_ns"] - each["busy_ns"] for each in phases)),
    ]
    return Table("Phases of a step", columns)


def to_change(summary: Summary) -> list[FindingEntry]:
    """Return the findings that name a change. The others follow them, so their numbers stay."""
    return [each for each in summary["findings"] or () if each["kind"] not in _REMARKS]


def changes(report: Report[Summary]) -> Table:
    """Return the findings in a line each, for the formats that lay out tables themselves."""
    findings = to_change(report.summary)
    lines = (each[0][1] if each else "" for each in map(finding_lines, findings))
    columns = [
        Column("Change", TEXT, (each["title"] for each in findings)),
        Column("Line", NAME, lines),
        Column("Saves up to", WORDED, map(saving, findings)),
    ]
    return Table(changes_heading(findings), columns)


def changes_heading(findings: Sequence[FindingEntry]) -> str:
    """Return the heading of the findings, which explains their order unless it is by saving."""
    savings = [each["saves_ns"] or 0 for each in findings]
    is_by_saving = savings == sorted(savings, reverse=True)
    return "What to change" if is_by_saving else "What to change, likely mistakes first"


def unnamed_kernel(report: Report[Summary], finding: FindingEntry) -> str | None:
    """Return the finding's kernel, unless its title begins with that kernel's name."""
    name = finding["kernel"]
    return None if not name or finding["title"].startswith(report.short(name)[:12]) else name


def finding_lines(finding: FindingEntry) -> list[tuple[str, str]]:
    """Return the line inside the kernel and then the program's, each after its preposition."""
    place, site = finding["location"], finding["call_site"]
    lines = [("at", clip(file_and_line(place["file"], place["line"])))] if place else []
    return lines + ([("from" if place else "at", clip(label(site)))] if site else [])


def saving(finding: FindingEntry) -> str:
    """Return the most that the change can save, which is a share if nothing was timed."""
    if finding["saves_ns"] is not None:
        return duration(finding["saves_ns"])
    return "" if finding["share"] is None else percent(finding["share"])


def saving_in_words(summary: Summary, finding: FindingEntry) -> str:
    """Return what follows a finding's title where no heading explains it."""
    of = " a step" if summary["steps"] and finding["saves_ns"] is not None else ""
    return saving(finding) and f" (saves up to {saving(finding)}{of})"


def first_advice(summary: Summary) -> str | None:
    """Return what to try for the first change."""
    advice = next((each["advice"] for each in to_change(summary)), None)
    return advice and f"For 1: {advice}"


def largest_kernels(report: Report[Summary], table: Table) -> str | None:
    """Name the kernels that a table of costs does not, unless its phases are a model's."""
    summary, steps = report.summary, report.summary["steps"]
    if table.title == _BY_LINE:
        what, work = "Largest kernels", [(e["name"], e["own_ns"]) for e in summary["kernels"]]
    elif steps and steps["phases"] and all(e["name"] != "forward" for e in steps["phases"]):
        what = "Largest in a step"
        work = [(each["what"], each["duration_ns"]) for each in steps["largest_work"]]
    else:
        return None
    parts = ", ".join(
        f"{cut(report.short(name), _LONGEST_NAME)} {duration(ns)}"
        for name, ns in work[:_KERNELS_NAMED]
        if ns
    )
    return parts and f"{what}: {parts}"


def remarks(report: Report[Summary]) -> list[str]:
    """Return what follows the changes, or stands in their place: where most of the time goes."""
    summary, findings = report.summary, report.summary["findings"]
    main = next((each for each in findings or () if each["kind"] == _MAIN_WORK), None)
    lines = [line for _, line in finding_lines(main)] if main else []
    said = [": ".join([*lines, clip(main["title"])])] if main else []
    if (memory := summary["memory"]) and memory["out_of_memory"]:
        return []
    if _is_partly_measured(summary):
        return [*said, _TOO_FEW_LAUNCHES]
    if findings is None or to_change(summary) or not (table := costs(report)):
        return said
    largest, steps = table.rows[0][0].text, summary["steps"]
    if steps and steps["phases"]:
        phase = max(steps["phases"], key=lambda each: each["wall_ns"])
        site = phase["call_site"]
        largest = label(site) if site and phase["name"] == UNNAMED else phase["name"]
    if said:
        return ["No rule applies.", *said]
    limits = summary["limits"]
    if limits and steps and 100 * limits["limit_ns"] >= NEAR_PEAK_PERCENT * steps["median_ns"]:
        return ["No rule applies, and the step is near the card's limit."]
    return [f"No rule applies, so start with the largest cost: {clip(largest, 50)}"]


def _is_partly_measured(summary: Summary) -> bool:
    """Return whether most of the time with counters has no sure verdict, and so no findings."""
    if not (limits := summary["limits"]):
        return False
    unsure = (
        each["own_ns"]
        for each in limits["kernels"]
        if each["counters"] and each["counters"]["obstacle"] == Obstacle.UNSEEN.value
    )
    return 2 * sum(unsure) > limits["gpu_ns"] > 0


def _is_mostly_replays(summary: Summary) -> bool:
    replays = [each for each in summary["kernels"] if is_whole_replay(each["name"])]
    return 2 * kernel_ns(replays) > kernel_ns(summary["kernels"])


def next_command(report: Report[Summary], command: str | None = None) -> str | None:
    """Return the command that looks closer at the first finding, or else at the largest cost."""
    summary, command = report.summary, command or report.command
    steps, findings = summary["steps"], to_change(summary)
    for finding in findings[:1]:
        if finding["kernel"] and (
            finding["location"] or not finding["call_site"] or "bound" in finding["measures"]
        ):
            kernel = summary["kernels"][report.kernel_index.get(finding["kernel"], 0)]
            if kernel["samples"] or kernel["inst_executed"] or kernel["counters"]:
                return f"{command} --kernel {shlex.quote(report.short(finding['kernel']))}"
    if not findings and _is_mostly_replays(summary) and not imported_from(summary):
        return "gpufl launch --graphs nodes COMMAND"
    phases = sorted((steps and steps["phases"]) or (), key=lambda each: -each["busy_ns"])
    lines: list[SourceLine | None] = [each["call_site"] for each in findings[:1]]
    # The work of the backward pass is listed under its forward lines.
    lines += [each["call_site"] for each in phases if each["name"] != "backward"]
    line = next((each for each in (*lines, first_line(summary)) if each and each["line"]), None)
    return line and line_command(command, line)
