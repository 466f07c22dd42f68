"""Marks and payloads in the traces, the tables and the page."""

import csv
import struct

from exporters.rows import call, kernel, span
from reporters.html.browser import page_of
from reporters.reading import unpacked
from support.made_up import Process


def field(event, key, value, kind=None):
    """Return a row of `payloads` for a made-up range or mark."""
    row = {name: event[name] for name in ("start_ns", "end_ns")}
    row |= {"event_id": event.get("range_id") or event["mark_id"], "key": key}
    if isinstance(value, str):
        return row | {"type": "text", "text": value}
    kind, code = (
        ("float", "d") if isinstance(value, float) else (kind or "int", "Q" if kind else "q")
    )
    return row | {"type": kind, "bits": struct.unpack("Q", struct.pack(code, value))[0]}


STEP, OTHER = span("step", 0, 900, range_id=1), span("other", 1000, 1100, range_id=3)
INSIDE, OUTSIDE = span("loss", 50, 50, mark_id=2, parent_id=1), span("end", 950, 950, mark_id=4)
ANNOTATED = Process(
    ranges=[{**STEP, "domain": "NCCL"}, OTHER],
    host_calls=[call("cuLaunchKernel", 10, 20, 1)],
    kernels=[kernel("k", 30, 40, 1)],
    marks=[INSIDE, OUTSIDE],
    payloads=[
        field(INSIDE, "payload", 0.25),
        field(STEP, "communicator", 2**64 - 2, "uint"),
        field(STEP, "root", -1),
        field(STEP, "domain", '=<b>"Sum"'),
        field(OUTSIDE, "norm", float("nan")),
    ],
)


def test_a_mark_is_an_instant_and_a_payload_gives_arguments(job, trace):
    same_id = span("second process", 0, 10, range_id=1)
    timeline = trace(job(ANNOTATED, Process(ranges=[same_id])))
    assert [(each.name, *each.times) for each in timeline.of("mark")] == [
        ("loss", 50, None),
        ("end", 950, None),
    ]
    assert timeline["loss"].track == timeline["step"].track
    assert {
        each.name: each.args for each in timeline.of("mark") + timeline.of("user_annotation")
    } == {
        "step": {
            "domain": "NCCL",
            "communicator": str(2**64 - 2),
            "root": -1,
            "payload domain": '=<b>"Sum"',
        },
        "loss": {"payload": 0.25},
        "end": {"norm": "nan"},
        "other": {},
        "second process": {},
    }


def test_a_range_selects_its_marks_and_their_payloads(job, export, tmp_path):
    export(job(ANNOTATED), "csv", tmp_path / "tables", "--range", "step")

    def rows(table, *columns):
        with (tmp_path / "tables" / f"{table}.csv").open() as file:
            return [[row[name] for name in columns] for row in csv.DictReader(file)]

    assert rows("marks", "name") == [["loss"]]
    assert rows("payloads", "key", "int", "uint", "float", "text") == [
        ["payload", "", "", "0.25", ""],
        ["communicator", "", str(2**64 - 2), "", ""],
        ["root", "-1", "", "", ""],
        ["domain", "", "", "", '\'=<b>"Sum"'],
    ]


def test_the_pages_timeline_has_the_marks_and_says_the_payloads(job):
    value, slices = unpacked(page_of(job(ANNOTATED)), "timeline")
    shown = {
        tuple(value["names"][name][:2]): value["shapes"][shape] if shape >= 0 else None
        for name, shape in zip(slices["name"], slices["shape"], strict=True)
        if value["names"][name][1] in ("range", "mark")
    }
    assert shown == {
        ("step", "range"): f'communicator = {2**64 - 2}, root = -1, domain = =<b>"Sum"',
        ("other", "range"): None,
        ("loss", "mark"): "payload = 0.25",
        ("end", "mark"): "norm = nan",
    }


def test_a_key_is_text_in_the_whole_trace_if_any_of_its_values_needs_that(job, trace):
    def rank(number, value):
        own = span(f"rank {number}", 0, 9, range_id=1)
        payloads = [field(own, "communicator", value, "uint"), field(own, "size", 4)]
        return Process(rank=number, ranges=[own], payloads=payloads)

    timeline = trace(job(rank(0, 5), rank(1, 2**63)))
    assert timeline["rank 0"].args == {"communicator": "5", "size": 4}
