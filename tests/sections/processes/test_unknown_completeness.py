"""A capture that its maker cannot prove whole is never called complete, nor incomplete."""

import json
import re
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from support.diffing import Differ, timed
from support.made_up import Process, write_job

import gpufl
from gpufl.cli import closing_summary, main

REASON = "A trace does not say what it dropped."
WARNING = f"The capture's completeness is unknown. {REASON}"
LENGTHS_US = {"k": [100.0] * 20}


def unproven(**process):
    return timed(LENGTHS_US, header={"unproven": REASON}, **process)


@pytest.fixture
def capture(tmp_path):
    return write_job(tmp_path / "job", unproven())


def assert_claims_neither(text):
    assert REASON in text
    assert not re.search(r"\b(in)?complete\b", text, re.IGNORECASE)


def test_one_unproven_rank_makes_the_verdict_null_and_its_reason_is_given_once(tmp_path):
    ranks = timed(LENGTHS_US, rank=0), unproven(rank=1), unproven(rank=2)
    capture = gpufl.open(write_job(tmp_path, *ranks))
    for summary in (capture.summary(), capture.summary(start_ns=1000), capture.summary(ranks=[0])):
        assert (summary["complete"], summary["warnings"]) == (None, [WARNING])


@pytest.mark.parametrize(
    ("process", "gap"),
    [
        (unproven(closed=False), "did not close its capture"),
        (unproven(notes=[{"note": "dropped", "records": 1}]), "dropped 1 record"),
        (Process(passes=(), header={"unproven": REASON}), "Nothing was captured"),
    ],
    ids=["unclosed", "dropped", "empty"],
)
def test_a_gap_makes_it_incomplete_and_is_told_first(tmp_path, process, gap):
    summary = gpufl.open(write_job(tmp_path, process)).summary()
    assert summary["complete"] is False
    assert (gap in summary["warnings"][0], summary["warnings"][1:]) == (True, [WARNING])


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_report_says_that_it_is_unknown(capture, capsys, form):
    assert main(["report", str(capture), "--format", form]) == 0
    out, err = capsys.readouterr()
    assert "Capture of unknown completeness" in out
    assert_claims_neither(out + err)


def test_the_page_and_the_notebook_mark_it_neither_good_nor_bad(capture, tmp_path):
    assert main(["report", str(capture), "-o", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    (heading,) = re.findall(r'<h1 class="verdict.*?</h1>', page, re.DOTALL)
    assert REASON in page
    for html in (heading, gpufl.open(capture)._repr_html_()):
        assert "of unknown completeness" in html
        assert not re.search(r"✓|✕|\b(in)?complete\b", html, re.IGNORECASE)


def test_exports_carry_null_and_the_reason(capture, tmp_path, capsys):
    for form in ("chrome", "perfetto", "parquet", "csv"):
        assert main(["export", str(capture), "--format", form, "-o", str(tmp_path / form)]) == 0
        assert_claims_neither(capsys.readouterr().err.replace(str(tmp_path), ""))
    trace = json.loads((tmp_path / "chrome").read_text())
    schema = pq.read_schema(tmp_path / "parquet" / "kernels.parquet")
    for about in (trace["otherData"]["gpufl"], json.loads(schema.metadata[b"gpufl"])):
        assert (about["complete"], about["warnings"]) == (None, [WARNING])
    perfetto = (tmp_path / "perfetto").read_bytes()
    assert (REASON.encode() in perfetto, b"INCOMPLETE" in perfetto) == (True, False)


def test_it_does_not_satisfy_strict(capture, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(closing_summary, "tune_for_analysis", lambda: None)
    alone = SimpleNamespace(member=None, own_part=None)
    # `gpufl launch --strict` fails unless this returns True.
    assert closing_summary.summarize(capture, alone, quiet=True) is False
    assert_claims_neither(capsys.readouterr().err)
    proven = write_job(tmp_path / "proven", timed(LENGTHS_US))
    assert closing_summary.summarize(proven, alone, quiet=True) is True


def test_the_gate_does_not_pass_it(tmp_path, capsys):
    diff = Differ(tmp_path, capsys)
    assert diff.gate(LENGTHS_US, LENGTHS_US).status == 0
    outcome = diff.gate(LENGTHS_US, unproven())
    assert (outcome.status, outcome.json["gate"]["result"]) == (3, "unproven")
    assert (outcome.json["complete"], outcome.json["after"][0]["complete"]) == (None, None)
    for form in ("text", "markdown"):
        out = " ".join(diff.gate(unproven(), LENGTHS_US, form=form).out.split())
        assert "Gate FAILED on a capture of unknown completeness" in out
        assert_claims_neither(out)
    outcome = diff.gate(timed(LENGTHS_US, closed=False), unproven())
    assert (outcome.json["complete"], outcome.json["gate"]["result"]) == (False, "incomplete")
