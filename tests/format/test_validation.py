import copy
import json

import pytest
from format.handmade import (
    CLOSE,
    TABLES,
    gaps,
    header,
    kernel,
    manifest,
    process,
    report,
    row,
    write_capture,
)

import gpufl
from gpufl.format.chunks import MAX_CHUNK_BYTES, NOTE, STRING
from gpufl.format.directory import read_directories
from gpufl.model.process import Ending, Fault, Hang, SkippedKernel, Window


@pytest.mark.parametrize(
    "keys",
    [
        {"pid": 2**31},
        {"pid": True},
        {"run": -1},
        {"passes": [1]},
        {"host": "\ud800"},
        {"future": [{"\udfff": 0}]},
        {"future": json.loads("[" * 16 + "]" * 16)},
        {"tables": []},
        {"options": {"sampling_period": 10**9}},
        {"options": {"keep_last": 1}},
        {"options": {"future": float("nan")}},
        {"environment": {"RANK": []}},
    ],
    ids=ascii,
)
def test_a_file_with_an_invalid_header_is_left_out(tmp_path, keys):
    assert "header cannot be read" in gaps(write_capture(tmp_path, process(kernel(), **keys)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offset": 0}, "overlap"),
        ({"offset": 78}, "overrun"),
        ({"name": "other"}, "lacks `symbol`"),
        ({"type": "u4"}, "wrong type"),
        ({"zero_is_null": True}, "wrong type"),
    ],
)
def test_a_file_with_an_impossible_layout_is_left_out(tmp_path, change, cause):
    tables = copy.deepcopy(TABLES)
    next(f for f in tables["kernels"]["fields"] if f["name"] == "symbol").update(change)
    assert cause in gaps(write_capture(tmp_path, process(kernel(), tables=tables)))


def test_a_layout_is_checked_though_an_equal_one_was_valid(tmp_path):
    assert len(gpufl.open(write_capture(tmp_path / "a", process(kernel(), host="😀"))).kernels) == 1
    tables = copy.deepcopy(TABLES)
    next(f for f in tables["kernels"]["fields"] if f["offset"] == 0)["offset"] = False
    assert tables == TABLES
    assert ".offset`" in gaps(write_capture(tmp_path / "b", process(kernel(), tables=tables)))


@pytest.mark.parametrize(
    "note",
    [
        b"[]",
        b"{",
        pytest.param(b"[" * 100_000, id="deep"),
        pytest.param(b'{"note": "dropped", "records": ' + b"9" * 100_000 + b"}", id="long"),
        b'{"note": "future", "x": 1e999}',
        {},
        {"note": "dropped", "records": -1},
        {"note": "dropped", "records": 2**64},
        {"note": "readiness", "state": "failed", "reason": "r"},
        {"note": "ending", "cause": "signal", "signal": "9"},
        {"note": "fault"},
        {"note": "hang", "after_ms": 1.5},
        {"note": "window", "open": 1, "realtime_ns": 1},
        {"note": "skipped", "symbol": "k"},
    ],
    ids=ascii,
)
def test_an_invalid_note_is_reported_and_the_rows_after_it_are_kept(tmp_path, note):
    write_capture(tmp_path, process((NOTE, note), kernel()))
    assert "1 of its notes cannot be read" in gaps(tmp_path)
    assert gpufl.open(tmp_path).kernels.num_rows == 1


def test_valid_notes_and_options_are_kept_as_written(tmp_path):
    device = {"future": None, "name": "GPU", "device": 0}
    notes = [
        {"note": "device", **device},
        {"note": "future", "device": "any"},
        {"note": "ending", "cause": "signal", "signal": 9, "status": 137, "flushed": False},
        {"note": "fault", "error": "illegal address", "device": 0},
        {"note": "hang", "after_ms": 5000},
        {"note": "window", "open": True, "realtime_ns": 2**60},
        {"note": "skipped", "symbol": "k", "reason": "r", "future": [1]},
    ]
    options = {"max_size": 9, "max_memory": 9, "hang_after_ms": 9, "keep_last": True, "windows": ""}
    write_capture(tmp_path, process(*((NOTE, note) for note in notes), options=options))
    stored = read_directories([tmp_path])
    (file,) = stored.files
    metadata = file.metadata
    assert (metadata.options, metadata.devices, stored.unreadable) == (options, [device], [])
    assert metadata.ending == Ending("signal", status=137, signal=9, flushed=False)
    assert (metadata.fault, metadata.hang) == (Fault("illegal address"), Hang(5000))
    assert metadata.windows == [Window(open=True, realtime_ns=2**60)]
    assert metadata.skipped == [SkippedKernel("k", "r")]


@pytest.mark.parametrize(
    "bad", [kernel(symbol=1), kernel(end_ns=2**63), row("memcpys", bytes=2**63)], ids=range(3)
)
def test_an_impossible_row_is_left_out_and_its_neighbours_stay(tmp_path, bad):
    write_capture(tmp_path, process(kernel(10), bad, kernel(30)))
    assert "1 of its rows" in gaps(tmp_path)
    capture = gpufl.open(tmp_path)
    assert (capture.kernels["start_ns"].to_pylist(), capture.memcpys.num_rows) == ([10, 30], 0)


def test_only_a_symbol_may_be_long(tmp_path):
    write_capture(tmp_path, process((STRING, b"n" * 257), kernel(symbol=1), row("memcpys", kind=1)))
    assert "1 of its rows" in gaps(tmp_path)
    capture = gpufl.open(tmp_path)
    assert (capture.kernels.num_rows, capture.memcpys.num_rows) == (1, 0)


@pytest.mark.parametrize("extra", [[CLOSE], [header()], [(TABLES["kernels"]["id"], b"short")]])
def test_reading_stops_at_a_chunk_that_is_out_of_place(tmp_path, extra):
    write_capture(tmp_path, process(kernel(), *extra, kernel()))
    assert "could not be read" in gaps(tmp_path)
    assert gpufl.open(tmp_path).kernels.num_rows == 1


@pytest.mark.parametrize("over", [0, 1])
def test_a_chunk_may_be_as_large_as_the_limit_and_no_larger(tmp_path, over):
    write_capture(tmp_path, process(kernel(), (STRING, b"n" * (MAX_CHUNK_BYTES + over))))
    assert report(tmp_path)["complete"] == (not over)


@pytest.mark.parametrize("table", ["kernels", "memcpys", "memsets"])
def test_work_that_lacks_one_time_has_neither(tmp_path, table):
    rows = [row(table, start_ns=5), row(table, end_ns=5), row(table, start_ns=1, end_ns=2)]
    work = getattr(gpufl.open(write_capture(tmp_path, process(*rows))), table)
    assert work["start_ns"].to_pylist() == [None, None, 1]
    assert work["end_ns"].to_pylist() == [None, None, 2]


@pytest.mark.parametrize(
    "keys", [{"command": "app"}, {"rank": "0"}, {"runs": [{}]}, {"gpufl_format": 0}], ids=ascii
)
def test_an_invalid_manifest_is_reported_by_its_key(tmp_path, keys):
    (key,) = keys
    assert f"gpufl manifest (`{key}" in gaps(write_capture(tmp_path, process(kernel()), **keys))


def test_a_failure_with_no_message_is_still_reported(tmp_path):
    runs = manifest("a.gpufl")["runs"]
    runs[0]["events"].append({"event": "failed", "pid": 8, "reason": "r"})
    assert "8 was not ready (r)" in gaps(write_capture(tmp_path, process(kernel()), runs=runs))


def test_a_command_that_is_not_utf8_is_kept(tmp_path):
    summary = report(write_capture(tmp_path, process(kernel()), command=["app", "\udcff"]))
    assert (summary["complete"], summary["command"]) == (True, ["app", "\udcff"])


def test_a_newer_manifest_is_refused_whatever_its_keys(folder):
    (folder / "manifest.json").write_text(json.dumps({"gpufl_format": 3}))
    with pytest.raises(gpufl.CaptureFormatError, match="Upgrade gpufl"):
        gpufl.open(folder)
