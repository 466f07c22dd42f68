"""`gpufl report` in each format, with --kernel and the filters, and the same from Python."""

import json
import shutil

import pytest
from support import planted
from support.machine import ROOT

import gpufl
from gpufl.cli import main

RECORDINGS = ROOT / "tests" / "recorded"
UNCOALESCED = RECORDINGS / "planted-uncoalesced"
HOT = "hot: uncoalesced"


@pytest.fixture
def report(capsys):
    def run(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_kernel_adds_the_source_and_the_sass_and_keeps_the_verdict(report, form):
    options = ["--kernel", "sum_rows", "--source-dir", planted.PROGRAMS, "--format", form]
    out = report(UNCOALESCED, *options)
    assert HOT in out
    assert "LDG.E" in out
    assert "complete" in out[:200]


def test_python_gives_what_the_json_report_does(report):
    options = ["--kernel", "sum_rows", "--source-dir", planted.PROGRAMS, "--format", "json"]
    printed = json.loads(report(UNCOALESCED, *options))
    capture = gpufl.open(UNCOALESCED, source_dirs=[planted.PROGRAMS])
    assert printed.pop("listings") == json.loads(json.dumps(capture.listings("sum_rows")))
    assert printed == json.loads(json.dumps(capture.summary()))
    assert "uncoalesced global memory access" in capture._repr_html_()


def test_a_filter_is_the_same_in_python(report):
    path = RECORDINGS / "transformer"
    printed = json.loads(report(path, "--range", "^optimizer$", "--to", "40ms", "--format", "json"))
    summary = gpufl.open(path).summary(range="^optimizer$", end_ns=40_000_000)
    assert printed["kernels"] == json.loads(json.dumps(summary["kernels"]))
    assert 0 < len(printed["kernels"]) < len(gpufl.open(path).summary()["kernels"])


def test_a_name_copied_from_the_report_matches_though_it_is_no_regex(report):
    name = gpufl.open(UNCOALESCED).summary()["kernels"][0]["name"]
    assert "*" in name
    assert "LDG.E" in report(UNCOALESCED, "--kernel", name)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ([UNCOALESCED, "--kernel", "nothing"], "The capture has: sum_rows_by_thread"),
        ([UNCOALESCED, "--kernel", "sum("], "not a regular expression"),
        ([UNCOALESCED, "--source-dir", "/no/such"], "is not a directory"),
        ([RECORDINGS / "planted-straggler", "--kernel", "nccl"], "--pass all"),
    ],
)
def test_a_refused_report_says_why_and_leaves_the_file_as_it_was(
    report, tmp_path, arguments, remedy
):
    (file := tmp_path / "report.txt").write_text("earlier")
    assert remedy in report(*arguments, "-o", file, status=2)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [
        (file.name, "earlier")
    ]


def test_a_cubin_is_never_overwritten(report, tmp_path):
    (cubin,) = (shutil.copytree(UNCOALESCED, tmp_path / "copy") / "cubins").iterdir()
    assert "part of a capture" in report(UNCOALESCED, "-o", cubin, status=2)
    assert cubin.read_bytes().startswith(b"\x7fELF")


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(report, tmp_path):
    (file := tmp_path / "page").touch(0o640)
    (link := tmp_path / "latest.html").symlink_to(file)
    report(UNCOALESCED, "--format", "html", "-o", link)
    assert file.read_text().lower().startswith("<!doctype html>")
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
