"""Lays out captures chunk by chunk, so that they can break the rules that the writer keeps."""

import io
import json

import msgspec
import numpy as np
from support.machine import ROOT

import gpufl
from gpufl.format.chunks import END, HEADER, NOTE, PREAMBLE, PROCESS_MAGIC, STRING, framed
from gpufl.format.decoding.chunk_reader import whole_chunks
from gpufl.format.decoding.packing import distinct
from gpufl.format.layout import FIELD_BYTES, Table, row_dtype
from gpufl.format.writing.capture import pack_chunk, pack_column, table_layout
from gpufl.model.columns import OWN_FIELDS
from gpufl.reporters.json_report import write_json
from gpufl.reporters.text.report import write_text


def chunks_of(file):
    return whole_chunks(file)


_WITH_ALL_TABLES = ROOT / "tests" / "recorded" / "transformer-nvtx" / "run0-3328.gpufl"
TABLES = json.loads(chunks_of(_WITH_ALL_TABLES)[0][1])["tables"]
READY = {"note": "readiness", "state": "ready", "init_ms": 1.5, "from_first_kernel": True}
# That file is older than stacks, so its rows have no `call_site` to pack.
PACKED = {
    table: msgspec.to_builtins(table_layout(table, without=["call_site"]).packed)
    for table in OWN_FIELDS
    if table in TABLES
}
CLOSE = (END, b"")


def encode(chunks, version=1):
    """A payload that is not bytes is written as JSON."""
    return PREAMBLE.pack(PROCESS_MAGIC, version) + b"".join(
        framed(table, payload if isinstance(payload, bytes) else json.dumps(payload).encode())
        for table, payload in chunks
    )


def write(file, chunks, version=1):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(encode(chunks, version))
    return file


def header(**keys):
    usual = {"host": "a", "pid": 7, "run": 0, "mode": "automatic", "passes": ["kernel"]}
    rest = {"options": {}, "environment": {}, "realtime_ns": 1000, "tables": TABLES}
    return HEADER, {**usual, **rest, **keys}


def row(table, **values):
    data = bytearray(TABLES[table]["row_bytes"])
    for field in TABLES[table]["fields"]:
        at, width = field["offset"], FIELD_BYTES[field["type"]]
        data[at : at + width] = values.get(field["name"], 0).to_bytes(width, "little")
    return TABLES[table]["id"], bytes(data)


def kernel(start_ns=10, **values):
    return row("kernels", **{"start_ns": start_ns, "end_ns": start_ns + 5, **values})


def process(*body, **keys):
    """Return the chunks of a whole file that has one string."""
    return [header(**keys), (NOTE, READY), (STRING, b"k"), *body, CLOSE]


def column(values, least_width=0):
    return pack_column(np.array(values, np.uint64), least_width)


def pieces(layout, rows):
    """Pack rows that are given at their full width, into named pieces that a test can spoil."""
    layout = msgspec.convert(layout, Table)
    rows = np.frombuffer(bytearray(rows), row_dtype(layout.fields, layout.row_bytes))
    values = {each.name: rows[each.name].astype(np.uint64) for each in layout.packed}
    rows[list(values)] = 0
    packed = pack_chunk(layout, *distinct(rows), values)
    return dict(zip(["counts", "templates", "numbers", *values], packed, strict=True))


def in_format_2(chunks, packed=PACKED):
    """Return the chunks with their rows packed. Write them with `version=2`."""
    tables = {name: {**table, "packed": packed.get(name, [])} for name, table in TABLES.items()}
    layouts = {table["id"]: table for table in tables.values() if table["packed"]}

    def converted(table, payload):
        if table == HEADER:
            return {**payload, "tables": tables}
        return b"".join(pieces(layouts[table], payload).values()) if table in layouts else payload

    return [(table, converted(table, payload)) for table, payload in chunks]


def manifest(*files, **keys):
    """Return a manifest that has a run for each of these files."""
    events = ([{"event": "ready", "pid": 7, "file": name}] for name in files)
    runs = [{"passes": ["kernel"], "started": True, "exit_status": 0, "events": e} for e in events]
    return {"gpufl_format": 1, "command": ["app"], "runs": runs, **keys}


def write_capture(folder, chunks, version=1, **keys):
    write(folder / "a.gpufl", chunks, version)
    (folder / "manifest.json").write_text(json.dumps(manifest("a.gpufl", **keys)))
    return folder


def part(index, records_before, *body, file="1000"):
    note = {"note": "part", "file": file, "index": index, "records_before": records_before}
    return [(NOTE, note), *body]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def report(folder):
    return checked_summary(gpufl.open(folder))


def checked_summary(capture):
    """Return the summary, once every table has been built and the JSON and the text are sound."""
    for table in ("kernels", "memcpys", "memsets", "pc_samples", "sass"):
        getattr(capture, table).validate(full=True)
    summary, as_json, as_text = capture.summary(), io.StringIO(), io.StringIO()
    write_json(summary, as_json)
    json.loads(as_json.getvalue().encode("ascii"), parse_constant=_refuse)
    write_text(summary, as_text, 0)
    assert as_text.getvalue().replace("\n", "").isprintable()
    assert summary["complete"] or summary["warnings"]
    return summary


def gaps(folder):
    """Return the warnings of a capture that must be incomplete."""
    summary = report(folder)
    assert summary["complete"] is False
    return "\n".join(summary["warnings"])
