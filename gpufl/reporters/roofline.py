"""What every format says of the roofline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpufl.model.verdict import some_names
from gpufl.model.wording import duration
from gpufl.reporters.old_table import Table, clip, per_second, tabulate
from gpufl.reporters.picks import Entry

_LAUNCH_NOTES = 3


def label(entry: Entry) -> str:
    path = entry["path"]
    return " / ".join(["..."] * (len(path) > 2) + [clip(name, 60) for name in path[-2:]])


def _light(entry: Entry) -> Entry:
    return entry["speed_of_light"] or defaultdict(lambda: None)


def _clock(entry: Entry) -> str | None:
    light = _light(entry)
    return None if light["share"] is None else f"{light['clock_mhz']:,} MHz {light['clock_source']}"


def table(summary: Entry, top: int) -> Table:
    section = summary["roofline"] or {"ranges": []}
    entries = section["ranges"]
    several_cards = len({each["gpu"] for each in entries}) > 1
    found = tabulate(
        "Roofline",
        entries,
        top,
        ("Range", "name", label),
        ("Bound", "text", "bound"),
        ("GPU time", "duration", "own_ns"),
        ("Roofline", "duration", "roofline_ns"),
        ("Reached", "percent", "roofline_share"),
        ("Speed of light", "percent", lambda each: _light(each)["share"]),
        ("At clock", "text", _clock),
        ("Type", "name", "dtype"),
        ("GPU", "name", lambda each: each["gpu"] if several_cards else None),
        ("Arithmetic", "flops", lambda each: per_second(each["flops"], each["own_ns"])),
        ("Bandwidth", "bandwidth", lambda each: per_second(each["bytes"], each["own_ns"])),
    )
    if shown := entries[: len(found.rows)]:
        found.notes = [
            _source(section, shown),
            *_clocks(shown),
            *_remarks(shown),
            *_launches(shown),
        ]
    return found


def _source(section: Entry, entries: Sequence[Entry]) -> str:
    figures: dict[str, None] = {}
    for roof, flops in ((each["ceilings"], each["flops"]) for each in entries if each["bound"]):
        if flops:
            figures[f"{roof['kind']} {roof['tflops']:,.4g} TFLOP/s"] = None
        figures[f"memory {roof['gbps']:,.0f} GB/s"] = None
        if roof["latency_us"]:
            figures[f"latency {duration(roof['latency_us'] * 1000)}"] = None
    listed = f": {', '.join(sorted(figures))}" if figures else ""
    if section["arch"]:
        return f"Ceilings from {clip(section['arch']['file'])}{listed}."
    return (
        f"No arch file was given, so the ceilings are from the peak table{listed}. It has no "
        "latency, so no range can be LATENCY_BOUND. Run `gpufl bench -o arch.json`, and add "
        "--arch arch.json."
    )


def _clocks(entries: Sequence[Entry]) -> Iterator[str]:
    """A narrow terminal drops the column of clocks, and one must always be stated."""
    for source, advice in (
        ("sampled", ""),
        ("rated", " Capture with --telemetry for the real one."),
    ):
        lights = (light for light in map(_light, entries) if light["share"] is not None)
        if clocks := sorted(
            {each["clock_mhz"] for each in lights if each["clock_source"] == source}
        ):
            span = " to ".join(f"{clock:,}" for clock in dict.fromkeys((clocks[0], clocks[-1])))
            yield f"Speed of light is at the {source} SM clock, {span} MHz.{advice}"


def _remarks_on(entry: Entry) -> Iterator[str]:
    light = _light(entry)
    if entry["unclassed"]:
        yield f"Not classed, since {entry['unclassed']}"
    elif entry["flops"] and not entry["dtype"]:
        yield f"Held to {entry['ceilings']['kind']}, for lack of a dtype="
    if entry["flops"] and not entry["dtype"]:
        yield "No speed of light without a dtype="
    if light["faulty"]:
        yield (
            "FAULTY MEASUREMENT, over 100% of the speed of light. Check flops=, dtype=, the clock, "
            "and that the range owns all its work"
        )
    elif (entry["roofline_share"] or 0) > 1.05:
        yield "Faster than the roofline: the data came from a cache, or less work was done"
    if isinstance(light["rate"], str):
        yield f"No speed of light, since this card's peak for the type is {light['rate']}"
    elif light["rate"] and not light["clock_mhz"]:
        yield "No speed of light, since no clock was recorded. Capture with --telemetry"


def _remarks(entries: Sequence[Entry]) -> Iterator[str]:
    names = defaultdict(list)
    for entry in entries:
        for remark in _remarks_on(entry):
            names[remark].append(label(entry))
    return (f"{remark}: {some_names(which)}." for remark, which in names.items())


def _launches(entries: Sequence[Entry]) -> Iterator[str]:
    small = [each for each in entries if each["bound"] == "LATENCY_BOUND" and each["launches"]]
    for each in small[:_LAUNCH_NOTES]:
        gpu, host = (duration(each[key] / each["count"]) for key in ("own_ns", "launch_call_ns"))
        cost = f"takes {gpu} on the GPU"
        if each["launch_share"] is not None:
            cost += f", {each['launch_share']:.0%} of it the launch cost that any kernel has"
        yield f"{label(each)} {cost}. The host spends {host} launching it. Fuse it, or batch more."
