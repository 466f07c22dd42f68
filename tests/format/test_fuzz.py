"""Damage of every kind gives a report or a CaptureFormatError. scripts/fuzz runs these longer."""

import json
import os
import tempfile
from pathlib import Path

import msgspec
import pytest
from format.handmade import (
    PACKED,
    TABLES,
    checked_summary,
    encode,
    in_format_2,
    kernel,
    manifest,
    part,
    process,
    row,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpufl
from gpufl.format.chunks import HEADER, NOTE, STRING
from gpufl.format.file_reader import PartNote, PartTotals
from gpufl.format.layout import FIELD_BYTES, Table
from gpufl.format.manifest import Launcher, RunRecord
from gpufl.model.process import Header, ProcessMetadata

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzz = settings(
    max_examples=EXAMPLES or 35,
    derandomize=not EXAMPLES,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    **({} if EXAMPLES else {"database": None}),
)

_LIBRARY = {"version": "13.0", "path": "lib.so"}
_NOTES = [
    {"note": "libraries", "driver": _LIBRARY, "cupti": _LIBRARY, "attached_before": False},
    {"note": "device", "device": 0, "name": "GPU", "uuid": "0", "sms": 2},
    {"note": "dropped", "records": 0},
    {"note": "unlisted_graphs", "replays": 0},
    {"note": "caution", "message": "m"},
    {"note": "ending", "cause": "exit", "status": 0, "flushed": True},
    {"note": "window", "open": True, "realtime_ns": 5},
]
_STRINGS = [(STRING, text) for text in (b"_Z1fi", b"wait", b"inst_executed", b"smsp__sass_x")]
# A whole capture that has every table. A file is a list of chunks, and a manifest is a dict.
SEED = {
    "manifest.json": manifest("a.gpufl", "b.gpufl", launch="L", host="a", rank=0, world_size=1),
    "a.gpufl": process(
        *_STRINGS,
        *((NOTE, note) for note in _NOTES),
        kernel(symbol=1, grid_x=1),
        kernel(20, symbol=1, grid_x=2),
        row("memcpys", start_ns=1, end_ns=2, bytes=8),
        row("memsets", start_ns=1, end_ns=2, bytes=8),
        row("pc_samples", symbol=1, stall=2, samples=200),
        row("pc_totals", total_samples=201, non_user_samples=1),
        launch="L",
        passes=["kernel", "pcsampling"],
        options={"sampling_period": 14},
        environment={"RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"},
    ),
    "b.gpufl": process(
        *_STRINGS,
        (NOTE, {"note": "parts", "count": 2, "records": 3}),
        launch="L",
        run=1,
        parts=True,
        passes=["sass"],
        options={"sass_metrics": ["smsp__sass_x"], "launch_count": 2},
    ),
    "b.gpufl.0": part(
        0, 0, row("sass_counts", symbol=1, metric=3, value=4), row("sass_counts", metric=4)
    ),
    "b.gpufl.1": part(
        1,
        2,
        row("sass_launches", symbol=1, launches=2, instrumented_launches=2, instrumented_warps=4),
    ),
}
_CALL = row("host_calls", start_ns=1, end_ns=2, correlation_id=1)
_RANGE = row("ranges", start_ns=1, end_ns=9)
_THREE_KERNELS = b"".join(kernel(300 * n, grid_x=n % 2, graph_id=1)[1] for n in range(1, 4))
_PACKED_BODY = [(TABLES["kernels"]["id"], _THREE_KERNELS), _CALL, _RANGE]
SEED["c.gpufl"] = in_format_2(process(*_PACKED_BODY, launch="L", pid=8))
CHUNKED = [name for name in SEED if name != "manifest.json"]


def fresh(value=SEED):
    """A copy that shares nothing, not even within itself, with lists for tuples."""
    if isinstance(value, dict):
        return {key: fresh(item) for key, item in value.items()}
    return [fresh(item) for item in value] if isinstance(value, list | tuple) else value


def serialize(files):
    return {
        name: encode(content, 1 + (name == "c.gpufl"))
        if name in CHUNKED
        else json.dumps(content).encode()
        for name, content in files.items()
    }


WHOLE = serialize(SEED)


def outcome(files):
    """The summary, or None if the capture is refused."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        try:
            capture = gpufl.open(folder)
        except gpufl.CaptureFormatError:
            return None
        return checked_summary(capture)


def looks_complete(files):
    summary = outcome(files)
    return bool(summary and summary["complete"])


def assert_sound(files):
    """For changes that may leave a valid capture. checked_summary() makes the other checks."""
    summary = outcome(serialize(files))
    for each in summary["kernels"] if summary else ():
        assert isinstance(each["name"], str)
        assert all((each[key] or 0) >= 0 for key in ("launches", "samples", "inst_executed"))


def keys_of(*types):
    """Every key that these types allow, at any depth."""
    _, schemas = msgspec.json.schema_components(types)
    return {key for schema in schemas.values() for key in schema["properties"]}


NOTES = {
    field.encode_name: field.type
    for field in msgspec.structs.fields(ProcessMetadata)
    if field.name not in Header.__struct_fields__
} | {"part": PartNote, "parts": PartTotals}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


EDGES = [0, 1, 2, 5, 16, 31, 64, 80, *(2**n + d for n in (16, 31, 32, 62, 63, 64) for d in (-1, 0))]
WORDS = sorted(
    {*keys_of(Header, Table, Launcher, RunRecord, *NOTES.values()), *NOTES, *TABLES, *FIELD_BYTES}
    | {field["name"] for table in TABLES.values() for field in table["fields"]}
    | {"kernel", "pcsampling", "sass", "ready", "failed", "cuda_started", "left_running", "api"}
    | {"tables", "runs", "gpufl_format"}
)
HOSTILE = [
    "",
    "\x1b[2J",
    "[/bold]",
    "\0",
    "\r\n",
    "\x9b",
    "\u202e",
    "\ud800",
    "\udcff",
    "²",
    "../x",
]
texts = st.sampled_from(WORDS) | st.sampled_from(HOSTILE) | st.text(max_size=8)
integers = st.sampled_from(EDGES) | st.sampled_from([-1, 10**400]) | st.integers()
scalars = st.none() | st.booleans() | integers | st.floats() | texts
values = (
    scalars
    | st.lists(scalars, max_size=3)
    | st.dictionaries(texts, scalars, max_size=3)
    | st.sampled_from([15, 17, 300]).map(nested)
)


def mutate(data, node):
    """Changes one place in a JSON value, often to another value of the same type."""
    while True:
        keys = list(node) if isinstance(node, dict) else list(range(len(node)))
        if not keys:
            return
        key = data.draw(st.sampled_from(keys))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 7))):
            break
        node = node[key]
    action = data.draw(st.sampled_from(["alike", "alike", "replace", "delete", "add"]))
    if action == "delete":
        del node[key]
    elif action == "add" and isinstance(node, dict):
        node[data.draw(texts)] = data.draw(values)
    elif action == "add":
        node.append(fresh(node[key]))
    else:
        alike = {str: texts, int: integers, bool: st.booleans()} if action == "alike" else {}
        node[key] = data.draw(alike.get(type(node[key]), values))


def test_the_seed_is_complete():
    assert looks_complete(WHOLE)


@fuzz
@given(st.data(), st.sampled_from(list(SEED)))
def test_a_truncated_file_never_looks_complete(data, name):
    lost = data.draw(st.integers(1, len(WHOLE[name])))
    assert not looks_complete({**WHOLE, name: WHOLE[name][:-lost]})


@fuzz
@given(st.data(), st.sampled_from(CHUNKED))
def test_a_flipped_bit_never_looks_complete(data, name):
    damaged = bytearray(WHOLE[name])
    for bit in data.draw(st.sets(st.integers(0, 8 * len(damaged) - 1), min_size=1, max_size=3)):
        damaged[-1 - bit // 8] ^= 1 << bit % 8
    assert not looks_complete({**WHOLE, name: damaged})


@fuzz
@given(st.data(), st.sampled_from(list(SEED)), st.sampled_from(list(SEED)), st.binary(max_size=16))
def test_spliced_bytes_give_a_report_or_a_refusal(data, name, donor, junk):
    head = WHOLE[name][: -data.draw(st.integers(1, len(WHOLE[name])))]
    tail = WHOLE[donor][-data.draw(st.integers(1, len(WHOLE[donor]))) :]
    summary = outcome({**WHOLE, name: head + junk + tail})
    assert summary is None or summary["processes"]


@fuzz
@given(st.data(), st.sampled_from(CHUNKED))
def test_chunks_may_be_lost_repeated_moved_or_relabelled(data, name):
    files = fresh()
    chunks, others = files[name], [chunk for each in CHUNKED for chunk in SEED[each]]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(chunks)))
        table, payload = data.draw(st.sampled_from(others))
        table = data.draw(st.just(table) | st.integers(0, 24))
        replacement = data.draw(st.sampled_from([[], [[table, payload]]]))
        chunks[at : at + data.draw(st.integers(0, 1))] = replacement
    assert_sound(files)


@fuzz
@pytest.mark.parametrize("target", ["manifest", "header", "options", "layout", "note"])
@given(st.data())
def test_any_json_gives_a_report_or_a_refusal(target, data):
    files = fresh()
    chunks = [chunk for name in CHUNKED for chunk in files[name]]
    headers = [payload for table, payload in chunks if table == HEADER]
    nodes = {
        "manifest": [files["manifest.json"]],
        "header": headers,
        "options": [each["options"] for each in headers],
        "layout": [each["tables"] for each in headers],
        "note": [payload for table, payload in chunks if table == NOTE],
    }[target]
    for _ in range(data.draw(st.integers(1, 3))):
        mutate(data, nodes[data.draw(st.integers(0, len(nodes) - 1))])
    assert_sound(files)


@fuzz
@given(st.data(), st.sampled_from(sorted(NOTES)))
def test_any_note_gives_a_report(data, kind):
    keys = sorted(keys_of(NOTES[kind]))
    note = {
        key: data.draw(texts | integers | values) for key in keys if data.draw(st.integers(0, 5))
    }
    files = fresh()
    files["a.gpufl"].insert(-1, [NOTE, {**note, "note": kind}])
    assert_sound(files)


@fuzz
@given(st.data())
def test_any_row_values_give_a_report(data):
    files = fresh()
    layouts = {table["id"]: table for table in TABLES.values()}
    files["c.gpufl"] = fresh(process(*_PACKED_BODY, launch="L", pid=8))
    rows = [chunk for name in CHUNKED for chunk in files[name] if chunk[0] in layouts]
    for _ in range(data.draw(st.integers(1, 6))):
        chunk = rows[data.draw(st.integers(0, len(rows) - 1))]
        field = data.draw(st.sampled_from(layouts[chunk[0]]["fields"]))
        at, width = field["offset"], FIELD_BYTES[field["type"]]
        value = (data.draw(integers) % 256**width).to_bytes(width, "little")
        chunk[1] = chunk[1][:at] + value + chunk[1][at + width :]
    files["c.gpufl"] = in_format_2(files["c.gpufl"])
    assert_sound(files)


@fuzz
@given(st.data())
def test_any_packed_payload_gives_a_report(data):
    files, ids = fresh(), {TABLES[name]["id"] for name in PACKED}
    chunks = [chunk for chunk in files["c.gpufl"] if chunk[0] in ids]
    for _ in range(data.draw(st.integers(1, 3))):
        chunk = chunks[data.draw(st.integers(0, len(chunks) - 1))]
        # From the end, where the columns are.
        at = len(chunk[1]) - data.draw(st.integers(0, len(chunk[1])))
        junk = data.draw(st.binary(min_size=1, max_size=8))
        replaced = data.draw(st.just(len(junk)) | st.integers(0, 9))
        chunk[1] = chunk[1][:at] + junk + chunk[1][at + replaced :]
    assert_sound(files)


MANGLING = b"1f 1A I E S_ S0_ S1_ T_ Dp J N P F i v L cv sr DT X \0 \n".split(b" ")
symbols = st.lists(st.sampled_from(MANGLING), max_size=30).map(lambda each: b"_Z" + b"".join(each))


@fuzz
@given(
    st.binary(max_size=256) | symbols | texts.map(lambda text: text.encode(errors="surrogatepass"))
)
def test_any_string_stays_text(text):
    files = fresh()
    for chunk in [*files["a.gpufl"], *files["b.gpufl"]]:
        if chunk[0] == STRING and chunk[1] != b"inst_executed":
            chunk[1] = text
    assert looks_complete(serialize(files))
