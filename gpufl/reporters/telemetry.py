"""What every format says of telemetry and of Xids."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpufl.model.series import SERIES
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, reading
from gpufl.reporters.old_table import Table, tabulate
from gpufl.reporters.picks import Entry
from gpufl.sections.processes import endings
from gpufl.sections.xids import events as xids

_SIDES = {
    "application": "likely the application",
    "hardware": "likely the hardware",
    "driver": "likely the driver or the firmware",
    "consequence": "a consequence of something else",
}
_FEW_SAMPLES = 8
# For a row per GPU, from the most telling.
_COMPARED = (
    "utilization sm_active tensor_active dram_active sm_clock power temperature memory_used "
    "sm_occupancy pcie_rx pcie_tx nvlink_rx nvlink_tx"
)


def _gpu(entry: Entry, several: bool) -> str:
    owner = f"process {entry['pid']}" if entry["rank"] is None else f"rank {entry['rank']}"
    return f"GPU {entry['device']}" + (f" of {owner}" if several else "")


def _has_several(summary: Entry) -> bool:
    return len({(each["rank"], each["run"], each["pid"]) for each in summary["processes"]}) > 1


def xid_title(xid: Entry) -> str:
    return xids.in_words(xid["code"], xid["device"] is not None)


def xid_facts(summary: Entry, xid: Entry, short: Callable[[str], str]) -> list[tuple[str, str]]:
    """`short` gives a kernel's name."""
    where = f"GPU {xid['gpu']} of nvidia-smi"
    if xid["device"] is not None:
        where = f"{_gpu(xid, _has_several(summary))} ({where})"
    origin = summary["origin_ns"]
    if origin is not None and xid["time_ns"] >= origin:
        where += f", at about {duration(xid['time_ns'] - origin)}"
    if xid["count"] > 1:
        where += f", and {counted(xid['count'] - 1, 'time')} more"
    end = endings.in_words(xid["ended_by"])
    if xid["exit_status"] is not None and xid["exit_status"] != xid["ended_by"]["status"]:
        end += f"; the command exited with status {xid['exit_status']}"
    last = ", after ".join(_launch(each, short) for each in xid["last_kernels"] or ())
    side = _SIDES.get(xid["side"], "unknown")
    facts = {
        "Where": where,
        "Side": f"{side}. An Xid names no process, so any on this GPU may be involved",
        "Target": f"process {xid['pid']} {end}",
        "Last kernels": "not traced at that time" if xid["last_kernels"] is None else last,
        "Try": xid["action"],
    }
    return [(label, text) for label, text in facts.items() if text]


def _launch(kernel: Entry, short: Callable[[str], str]) -> str:
    remarks = [f"{kernel['launches']:,} launches"] * (kernel["launches"] > 1)
    remarks += ["no times"] * (not kernel["timed"])
    return short(kernel["name"]) + (f" ({', '.join(remarks)})" if remarks else "")


def table(summary: Entry, top: int) -> Table:
    """A row for each series of a lone GPU, and else for each GPU."""
    entries = summary["telemetry"] or []
    during = "the run" if {each["over"] for each in entries} == {"run"} else "the recorded work"
    if len(entries) == 1 and any(entries[0]["series"].values()):
        found = _by_series(f"Telemetry during {during}", entries[0])
    else:
        found = _by_gpu(f"Telemetry: means during {during}", summary, top)
    found.notes = list(_notes(entries))
    return found


def _by_series(title: str, entry: Entry) -> Table:
    def figure(key: str) -> Callable[[str], str]:
        return lambda name: reading(entry["series"][name][key], SERIES[name].unit)

    return tabulate(
        f"{title}: {counted(entry['samples'], 'sample')} of GPU {entry['device']}",
        [name for name, found in entry["series"].items() if found and name != "energy"],
        0,
        ("Series", "text", lambda name: SERIES[name].title),
        *((key.title(), "reading", figure(key)) for key in ("mean", "min", "max")),
    )


def _by_gpu(title: str, summary: Entry, top: int) -> Table:
    def mean(name: str) -> Callable[[Entry], float | None]:
        return lambda entry: (entry["series"].get(name) or {}).get("mean")

    entries, several = summary["telemetry"] or [], _has_several(summary)
    asked = {name for entry in entries for name in entry["series"]}
    names = [name for name in _COMPARED.split() if name in asked] or sorted(asked)
    return tabulate(
        title,
        sorted(entries, key=lambda entry: entry["rank"] or 0),
        top,
        ("Device", "text", lambda entry: _gpu(entry, several)),
        ("Throttled", "percent", lambda entry: (entry["throttling"] or {}).get("share")),
        *((SERIES[name].title, SERIES[name].unit, mean(name)) for name in names),
    )


def _notes(entries: list[Entry]) -> Iterator[str]:
    if len(entries) == 1 and (throttling := entries[0]["throttling"]):
        reasons = (f"{name} {share:.0%}" for name, share in throttling["reasons"].items())
        yield f"Throttled: {', '.join(reasons) or 'in no sample'}."
    if len(entries) == 1 and (energy := entries[0]["series"].get("energy")):
        used = reading(energy["max"] - energy["min"], energy["unit"])
        yield f"Energy from the first of these samples to the last: {used}."
    if entries and not any(entry["samples"] for entry in entries):
        yield "No sample fell within the work. Lower --telemetry-interval."
        return
    read = {name for entry in entries for name, found in entry["series"].items() if found}
    if lacking := [n for n in SERIES if n not in read and any(n in e["series"] for e in entries)]:
        yield f"Not available: {', '.join(lacking)}."
    if entries and max(entry["samples"] for entry in entries) < _FEW_SAMPLES:
        yield "With so few samples the activity reads low: NVML lags, and averages in idle time."
