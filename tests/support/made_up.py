"""Writes captures of made-up work, for tests of analysis and rendering.

    job = write_job(folder, Process(kernels=[{"symbol": "k", "start_ns": 10, "end_ns": 20}]))

A table is a list of rows, or a dict of equally long columns where a lone value fills its column. A
field that is left out is 0 or empty, and null where the recorder's zero is.
"""

import zlib
from dataclasses import dataclass, field

import msgspec
import numpy as np

from benchmarks.simulated import captures
from gpufl.format.chunks import HEADER, NOTE, SAMPLES, TELEMETRY_MAGIC, ChunkWriter
from gpufl.format.file_names import CUBINS, telemetry_name
from gpufl.format.metadata import add_note
from gpufl.format.writing.capture import CaptureWriter, table_layout
from gpufl.model.columns import FIELDS, TEXT, required_columns
from gpufl.model.process import ProcessMetadata, Readiness

H100 = {
    **captures.H100,
    "uuid": "00000000-0000-0000-0000-000000000001",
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
_SHAPE = {f"{part}_{axis}": 1 for part in ("grid", "block") for axis in "xyz"}
_SAMPLES_PER_CHUNK = 10_000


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
    frames: list | dict = ()
    marks: list | dict = ()
    payloads: list | dict = ()
    host_samples: list | dict = ()
    collectives: list | dict = ()
    measurements: list | dict = ()
    counters: list | dict = ()
    unmeasured: list | dict = ()
    pauses: list | dict = ()
    allocations: list | dict = ()
    memory_levels: list | dict = ()
    live_memory: list | dict = ()
    passes: tuple = ("kernel",)
    rank: int | None = None
    host: str = "a"
    run: int = 0
    options: dict = field(default_factory=dict)
    devices: tuple = (H100,)
    notes: tuple = ()
    closed: bool = True
    header: dict = field(default_factory=dict)
    lacks: tuple = ()  # The columns that its file does not have.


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

    def write(self, path):
        times = self.samples.get("time_ns", ())
        columns = {"time_ns": "<i8", "place": "<i8", **dict.fromkeys(self.series, "<f8")}
        rows = np.zeros(len(times), list(columns.items()))
        for name, values in self.samples.items():
            rows[name] = np.array(values, columns[name])
        anchors = {"realtime_ns": 1, "monotonic_raw_ns": 1, "interval_s": 0.125}
        header = {**anchors, "series": self.series, "gpus": self.gpus, **self.header}
        file = ChunkWriter(path, TELEMETRY_MAGIC)
        file.write_json(HEADER, header)
        for first in range(0, len(rows), _SAMPLES_PER_CHUNK):
            file.write(SAMPLES, rows[first : first + _SAMPLES_PER_CHUNK].tobytes())
        for time_ns, code, at in self.xids:
            file.write_json(NOTE, {"note": "xid", "code": code, "time_ns": time_ns, "places": [at]})
        file.close(self.closed)


def _layout(table, process, version):
    """Every number takes eight bytes, so that a test can store any value."""
    wide = {name: "u8" for name, kind in FIELDS[table].items() if kind != TEXT}
    # One table's optional column is another's key, which a table that is not used must keep.
    keys = set() if getattr(process, table, ()) else required_columns(table)
    layout = table_layout(table, without=set(process.lacks) - keys, stored_as=wide)
    return msgspec.structs.replace(layout, packed=[]) if version == 1 else layout


def _columns(table, given):
    defaults = {
        name: "" if kind == TEXT else _SHAPE.get(name, 0) for name, kind in FIELDS[table].items()
    }
    if not isinstance(given, dict):
        names = {name for row in given for name in row}
        given = {name: [row.get(name, defaults[name]) for row in given] for name in names}
    return {**defaults, **given}


def _metadata(process, pid):
    traced = "kernel" in process.passes
    header = {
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
    }
    metadata = ProcessMetadata(**header | process.header, devices=list(process.devices))
    metadata.readiness = Readiness("ready", init_ms=1.5, from_first_kernel=True)
    for fields in map(dict, process.notes):
        add_note(metadata, fields.pop("note"), fields)
    return metadata


def checksum(cubin):
    """The `cubin_crc` under which write_job() stores it."""
    return zlib.crc32(cubin)


def write_job(folder, *processes, cubins=(), command=("app",), version=2, telemetry=None):
    (folder / CUBINS).mkdir(parents=True)
    with CaptureWriter(folder, command) as capture:
        # The command is stored unmasked, so that a test can check that the reader masks it.
        capture.manifest.update(gpufl_format=version, command=list(command))
        for pid, process in enumerate(processes, 100):
            layouts = {table: _layout(table, process, version) for table in FIELDS}
            file = capture.add_process(_metadata(process, pid), layouts)
            for table in FIELDS:
                if given := getattr(process, table, ()):
                    file.write(table, _columns(table, given))
            file.close(process.closed)
        if telemetry:
            capture.manifest["runs"][0]["telemetry"] = {"series": telemetry.series, "started": True}
            telemetry.write(folder / telemetry_name(None, 0))
        for cubin in cubins:
            capture.add_cubin(checksum(cubin), cubin)
    for path in folder.glob("run*") if version == 1 else ():
        content = path.read_bytes()
        path.write_bytes(content[:8] + b"\1" + content[9:])
    return folder
