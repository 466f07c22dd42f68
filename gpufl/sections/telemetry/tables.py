"""The table of telemetry: a row for each series of a lone GPU, and otherwise for each GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from gpufl.model.series import SERIES
from gpufl.model.table import PERCENT, TEXT, Cell, Column, Kind, Place, Table, figure
from gpufl.model.verdict import counted
from gpufl.model.wording import reading
from gpufl.sections.report import Report
from gpufl.sections.telemetry.types import GpuTelemetry, Keys, ProcessGpu

_FEW_SAMPLES = 8
# The series by which GPUs are compared. The most telling come first, and are dropped last.
_COMPARED = (
    "utilization", "sm_active", "tensor_active", "dram_active", "sm_clock", "power", "temperature",
    "memory_used", "sm_occupancy", "pcie_rx", "pcie_tx", "nvlink_rx", "nvlink_tx",
)  # fmt: skip
_ALWAYS_COMPARED = 2
_READING = Kind[tuple[float, str]]("figure", lambda pair: Cell(reading(*pair), pair[0]))


def gpu_label(entry: ProcessGpu, several_processes: bool) -> str:
    owner = f"process {entry['pid']}" if entry["rank"] is None else f"rank {entry['rank']}"
    return f"GPU {entry['device']}" + (f" of {owner}" if several_processes else "")


def tables(report: Report[Keys]) -> Iterator[Table]:
    if not (entries := report.summary["telemetry"]):
        return
    during = "the run" if all(each["over"] == "run" for each in entries) else "the recorded work"
    first = entries[0]
    if len(entries) == 1 and any(first["series"].values()):
        samples = f"{counted(first['samples'], 'sample')} of GPU {first['device']}"
        title, columns, left_out = f"Telemetry during {during}: {samples}", _by_series(first), 0
    else:
        shown, left_out = report.first(sorted(entries, key=lambda each: each["rank"] or 0))
        title, columns = f"Telemetry: means during {during}", _by_gpu(report, shown)
    notes = list(_notes(entries))
    yield Table(title, columns, left_out, notes=notes, place=Place.DETAILS, brief=True)


def _by_series(entry: GpuTelemetry) -> list[Column]:
    found = {name: each for name, each in entry["series"].items() if each and name != "energy"}
    return [
        Column("Series", TEXT, (SERIES[name].title for name in found)),
        Column("Mean", _READING, ((each["mean"], each["unit"]) for each in found.values())),
        Column("Min", _READING, ((each["min"], each["unit"]) for each in found.values())),
        Column("Max", _READING, ((each["max"], each["unit"]) for each in found.values())),
    ]


def _by_gpu(report: Report[Keys], shown: Sequence[GpuTelemetry]) -> list[Column]:
    several = len(report.summary["processes"]) > 1
    throttlings = (each["throttling"] for each in shown)
    columns = [
        Column("Device", TEXT, (gpu_label(each, several) for each in shown)),
        Column("Throttled", PERCENT, (each["share"] if each else None for each in throttlings)),
    ]
    asked = {name for each in shown for name in each["series"]}
    for at, name in enumerate([name for name in _COMPARED if name in asked] or sorted(asked)):
        kind: Kind[float] = figure(partial(reading, unit=SERIES[name].unit))
        found = (each["series"].get(name) for each in shown)
        means = (each["mean"] if each else None for each in found)
        columns.append(Column(SERIES[name].title, kind, means, optional=at >= _ALWAYS_COMPARED))
    return columns


def _notes(entries: Sequence[GpuTelemetry]) -> Iterator[str]:
    if len(entries) == 1 and (throttling := entries[0]["throttling"]):
        reasons = (f"{name} {share:.0%}" for name, share in throttling["reasons"].items())
        yield f"Throttled: {', '.join(reasons) or 'in no sample'}."
    if len(entries) == 1 and (energy := entries[0]["series"].get("energy")):
        used = reading(energy["max"] - energy["min"], energy["unit"])
        yield f"Energy from the first of these samples to the last: {used}."
    if not (most_samples := max(entry["samples"] for entry in entries)):
        yield "No sample fell within the work. Lower --telemetry-interval."
        return
    asked = {name for entry in entries for name in entry["series"]}
    read = {name for entry in entries for name, found in entry["series"].items() if found}
    if lacking := [name for name in SERIES if name in asked - read]:
        yield f"Not available: {', '.join(lacking)}."
    if most_samples < _FEW_SAMPLES:
        yield "With so few samples the activity reads low: NVML lags, and averages in idle time."
