"""Writes captures of made-up work, for tests of analysis and rendering.

    job = write_job(folder, Process(kernels=[{"symbol": "k", "start_ns": 10, "end_ns": 20}]))

A table is a list of rows, or a dict of equally long columns where a lone value fills its column. A
field that is left out is 0 or empty, and null where the recorder's zero is.
"""

import json
import zlib
from dataclasses import dataclass, field

import numpy as np
from format.handmade import CLOSE, READY, encode
from format.packer import PACKED, pack

from gpufl.format.capture_file import MAGIC
from gpufl.format.chunks import HEADER, NOTE, SAMPLES, STRING, TELEMETRY_MAGIC
from gpufl.format.cubins import FOLDER, cubin_name
from gpufl.format.file_names import telemetry_name
from gpufl.model.columns import FIELDS, TEXT

H100 = {
    "device": 0,
    "name": "NVIDIA H100 80GB HBM3",
    "uuid": "00000000-0000-0000-0000-000000000001",
    "compute_capability": "9.0",
    "sms": 132,
    "max_threads_per_sm": 2048,
    "max_blocks_per_sm": 32,
    "registers_per_sm": 65536,
    "shared_bytes_per_sm": 233472,
    "reserved_shared_bytes_per_block": 1024,
    "sm_clock_khz": 1_980_000,
    "memory_clock_khz": 2_619_000,
    "memory_bus_bits": 5120,
}
H100_IN_NVML = {
    "gpu": 3,
    "uuid": f"GPU-{H100['uuid']}",
    "name": H100["name"],
    "hears_xids": True,
    "max_sm_clock_mhz": 1980,
    "memory_total_mib": 81559,
}
_NULLABLE = {"start_ns", "end_ns", "graph_id", "graph_node_id", "parent_id", "flops"}
_NULLABLE |= {"cluster_x", "cluster_y", "cluster_z", "copies"}
_SHAPE = {f"{part}_{axis}": 1 for part in ("grid", "block") for axis in "xyz"}
_ROWS_PER_CHUNK = 10_000


def _layout(table):
    fields = [
        {
            "name": name,
            "type": "str" if kind == TEXT else "u8",
            "offset": 8 * at,
            "zero_is_null": name in _NULLABLE or (table, name) == ("ranges", "bytes"),
        }
        for at, (name, kind) in enumerate(FIELDS[table].items())
    ]
    return {"id": 16 + list(FIELDS).index(table), "row_bytes": 8 * len(fields), "fields": fields}


def _packed_layout(table):
    layout = _layout(table)
    names = {each["name"] for each in layout["fields"]}
    return {**layout, "packed": [each for each in PACKED.get(table, []) if each["name"] in names]}


@dataclass
class Process:
    kernels: list | dict = ()
    memcpys: list | dict = ()
    memsets: list | dict = ()
    host_calls: list | dict = ()
    ranges: list | dict = ()
    pc_samples: list | dict = ()
    pc_totals: list | dict = ()
    sass_counts: list | dict = ()
    sass_launches: list | dict = ()
    passes: tuple = ("kernel",)
    rank: int | None = None
    host: str = "a"
    run: int = 0
    options: dict = field(default_factory=dict)
    devices: tuple = (H100,)
    notes: tuple = ()
    closed: bool = True
    header: dict = field(default_factory=dict)


@dataclass
class Telemetry:
    """Of run 0. `samples` has `time_ns`, perhaps `place` (in `gpus`), and a column per series.

    A lone value fills its column, and None is a failed query. An Xid is (time_ns, code, place).
    """

    samples: dict = field(default_factory=dict)
    xids: tuple = ()
    gpus: tuple = (H100_IN_NVML,)
    header: dict = field(default_factory=dict)
    closed: bool = True

    @property
    def series(self):
        return [name for name in self.samples if name not in ("time_ns", "place")]

    def chunks(self):
        times = self.samples.get("time_ns", ())
        columns = {"time_ns": "<i8", "place": "<i8", **dict.fromkeys(self.series, "<f8")}
        rows = np.zeros(len(times), list(columns.items()))
        for name, values in self.samples.items():
            rows[name] = np.array(values, columns[name])
        anchors = {"realtime_ns": 1, "monotonic_raw_ns": 1, "interval_s": 0.125}
        yield HEADER, {**anchors, "series": self.series, "gpus": self.gpus, **self.header}
        for first in range(0, len(rows), _ROWS_PER_CHUNK):
            yield SAMPLES, rows[first : first + _ROWS_PER_CHUNK].tobytes()
        for time_ns, code, place in self.xids:
            yield NOTE, {"note": "xid", "code": code, "time_ns": time_ns, "places": [place]}
        if self.closed:
            yield CLOSE


def _rows(table, given, strings):
    defaults = {
        name: "" if kind == TEXT else _SHAPE.get(name, 0) for name, kind in FIELDS[table].items()
    }
    if not isinstance(given, dict):
        names = {name for row in given for name in row}
        given = {name: [row.get(name, defaults[name]) for row in given] for name in names}
    assert set(given) <= set(defaults), set(given) - set(defaults)
    columns = {**defaults, **given}
    count = max((len(each) for each in given.values() if not np.isscalar(each)), default=0)
    rows = np.zeros((count, len(columns)), "<u8")
    for at, (name, values) in enumerate(columns.items()):
        if FIELDS[table][name] == TEXT:
            texts = [values] if isinstance(values, str) else values
            values = [strings.setdefault(str(text), len(strings)) for text in texts]
        rows[:, at] = values
    return rows


def _chunks(process, pid, version):
    layouts = {table: (_layout if version == 1 else _packed_layout)(table) for table in FIELDS}
    traced = "kernel" in process.passes
    yield (
        HEADER,
        {
            "host": process.host,
            "pid": pid,
            "program": "app",
            "run": process.run,
            "mode": "automatic",
            "passes": list(process.passes),
            "options": {"host_calls": traced, "ranges": traced, "sampling_period": 14}
            | process.options,
            "environment": {} if process.rank is None else {"RANK": str(process.rank)},
            "realtime_ns": 1,
            "tables": layouts,
            **process.header,
        },
    )
    devices = ({"note": "device", **device} for device in process.devices)
    yield from ((NOTE, note) for note in (READY, *devices, *process.notes))
    strings = {}
    tables = {table: _rows(table, getattr(process, table), strings) for table in FIELDS}
    yield from ((STRING, text.encode("utf-8", "surrogateescape")) for text in strings)
    for table, rows in tables.items():
        for first in range(0, len(rows), _ROWS_PER_CHUNK):
            some = rows[first : first + _ROWS_PER_CHUNK].tobytes()
            yield layouts[table]["id"], pack(layouts[table], some)
    if process.closed:
        yield CLOSE


def checksum(cubin):
    """The `cubin_crc` under which write_job() stores it."""
    return zlib.crc32(cubin)


def write_job(folder, *processes, cubins=(), command=("app",), version=2, telemetry=None):
    (folder / FOLDER).mkdir(parents=True)
    runs = {}
    for pid, process in enumerate(processes, 100):
        name = f"run{process.run}-{pid}.gpufl"
        (folder / name).write_bytes(encode(_chunks(process, pid, version), version))
        run = {"passes": list(process.passes), "started": True, "exit_status": 0, "events": []}
        events = runs.setdefault(process.run, run)["events"]
        events.append({"event": "ready", "pid": pid, "file": name})
    if telemetry:
        runs[0]["telemetry"] = {"series": telemetry.series, "started": True}
        content = encode(telemetry.chunks(), version).replace(MAGIC, TELEMETRY_MAGIC, 1)
        (folder / telemetry_name(None, 0)).write_bytes(content)
    for cubin in cubins:
        (folder / FOLDER / cubin_name(checksum(cubin), cubin)).write_bytes(cubin)
    manifest = {
        "gpufl_format": version,
        "command": list(command),
        "runs": [*map(runs.get, sorted(runs))],
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
