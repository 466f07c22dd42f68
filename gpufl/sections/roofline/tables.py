"""The roofline's table, and the notes on its ceilings and on doubtful rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpufl.model.table import BANDWIDTH, DURATION, FLOP_RATE, NAME, PERCENT, TEXT, Column, Table
from gpufl.model.verdict import some_names
from gpufl.model.wording import clip, duration, per_second
from gpufl.sections.report import Report
from gpufl.sections.roofline.types import Keys, Roofline, RooflineRange, SpeedOfLight

_LAUNCH_NOTES = 3
_CLOCK_ADVICE = {"sampled": "", "rated": " Capture with --telemetry for the real one."}


def label(entry: RooflineRange) -> str:
    path = entry["path"]
    return " / ".join(["..."] * (len(path) > 2) + [clip(name, 60) for name in path[-2:]])


def tables(report: Report[Keys]) -> Iterator[Table]:
    if not (roofline := report.summary["roofline"]):
        return
    shown, left_out = report.first(roofline["ranges"])
    several_cards = len({each["gpu"] for each in roofline["ranges"]}) > 1
    lights = list(map(_measured_light, shown))
    clocks = (each and f"{each['clock_mhz']:,} MHz {each['clock_source']}" for each in lights)
    flop_rates = (per_second(each["flops"], each["own_ns"]) for each in shown)
    byte_rates = (per_second(each["bytes"], each["own_ns"]) for each in shown)
    columns = [
        Column("Range", NAME, map(label, shown)),
        Column("Bound", TEXT, (each["bound"] for each in shown)),
        Column("GPU time", DURATION, (each["own_ns"] for each in shown)),
        Column("Roofline", DURATION, (each["roofline_ns"] for each in shown)),
        Column("Reached", PERCENT, (each["roofline_share"] for each in shown)),
        Column("Speed of light", PERCENT, (each["share"] if each else None for each in lights)),
        Column("At clock", TEXT, (clock or None for clock in clocks), optional=True),
        Column("Type", NAME, (each["dtype"] for each in shown), optional=True),
        Column("GPU", NAME, (e["gpu"] if several_cards else None for e in shown), optional=True),
        Column("Arithmetic", FLOP_RATE, flop_rates, optional=True),
        Column("Bandwidth", BANDWIDTH, byte_rates, optional=True),
    ]
    notes = [_ceilings(roofline, shown), *_clocks(lights), *_remarks(shown), *_launch_costs(shown)]
    yield Table("Roofline", columns, left_out, notes=notes)


def _measured_light(entry: RooflineRange) -> SpeedOfLight | None:
    light = entry["speed_of_light"]
    return light if light and light["share"] is not None else None


def _ceilings(roofline: Roofline, entries: Sequence[RooflineRange]) -> str:
    figures = set()
    for roof, flops in ((each["ceilings"], each["flops"]) for each in entries if each["bound"]):
        if flops:
            figures.add(f"{roof['kind']} {roof['tflops']:,.4g} TFLOP/s")
        figures.add(f"memory {roof['gbps']:,.0f} GB/s")
        if roof["latency_us"]:
            figures.add(f"latency {duration(roof['latency_us'] * 1000)}")
    listed = f": {', '.join(sorted(figures))}" if figures else ""
    if roofline["arch"]:
        return f"Ceilings from {clip(roofline['arch']['file'])}{listed}."
    return (
        f"No arch file was given, so the ceilings are from the peak table{listed}. It has no "
        "latency, so no range can be LATENCY_BOUND. Run `gpufl bench -o arch.json`, and add "
        "--arch arch.json."
    )


def _clocks(lights: Sequence[SpeedOfLight | None]) -> Iterator[str]:
    """State the clocks in a note too, since a narrow terminal drops their column."""
    for source, advice in _CLOCK_ADVICE.items():
        clocks = [e["clock_mhz"] or 0 for e in lights if e and e["clock_source"] == source]
        if clocks:
            span = " to ".join(f"{clock:,}" for clock in sorted({min(clocks), max(clocks)}))
            yield f"Speed of light is at the {source} SM clock, {span} MHz.{advice}"


def _remarks_on(entry: RooflineRange) -> Iterator[str]:
    light = entry["speed_of_light"]
    if entry["unclassed"]:
        yield f"Not classed, since {entry['unclassed']}"
    elif entry["flops"] and not entry["dtype"]:
        yield f"Held to {entry['ceilings']['kind']}, for lack of a dtype="
    if entry["flops"] and not entry["dtype"]:
        yield "No speed of light without a dtype="
    if light and light["faulty"]:
        yield (
            "FAULTY MEASUREMENT, over 100% of the speed of light. Check flops=, dtype=, the clock, "
            "and that the range owns all its work"
        )
    elif (entry["roofline_share"] or 0) > 1.05:
        yield "Faster than the roofline: the data came from a cache, or less work was done"
    if light and isinstance(light["rate"], str):
        yield f"No speed of light, since this card's peak for the type is {light['rate']}"
    elif light and light["rate"] and not light["clock_mhz"]:
        yield "No speed of light, since no clock was recorded. Capture with --telemetry"


def _remarks(entries: Sequence[RooflineRange]) -> Iterator[str]:
    """Make each remark once, with the ranges that it applies to."""
    names = defaultdict(list)
    for entry in entries:
        for remark in _remarks_on(entry):
            names[remark].append(label(entry))
    return (f"{remark}: {some_names(which)}." for remark, which in names.items())


def _launch_costs(entries: Sequence[RooflineRange]) -> Iterator[str]:
    small = [each for each in entries if each["bound"] == "LATENCY_BOUND" and each["launches"]]
    for each in small[:_LAUNCH_NOTES]:
        cost = f"takes {duration(each['own_ns'] / each['count'])} on the GPU"
        if each["launch_share"] is not None:
            cost += f", {each['launch_share']:.0%} of it the launch cost that any kernel has"
        host = duration(each["launch_call_ns"] / each["count"])
        yield f"{label(each)} {cost}. The host spends {host} launching it. Fuse it, or batch more."
