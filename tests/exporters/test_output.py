import json
import os
import pty
import resource
import shutil
import subprocess
import sys

import pytest
from support.machine import RECORDED

COMMAND = [sys.executable, "-m", "gpufl", "export", RECORDED]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_directory_keeps_its_other_contents(export, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "kernels.csv").write_text("an earlier export")
    (tmp_path / "kernels.csv").chmod(0o600)
    export(RECORDED, "csv", tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert "memory_latency" in (tmp_path / "kernels.csv").read_text()
    assert (tmp_path / "kernels.csv").stat().st_mode & 0o777 == 0o600
    assert len(os.listdir(tmp_path)) == 10


def test_a_single_file_goes_into_a_directory_under_its_own_name(export, tmp_path):
    export(RECORDED, "perfetto", tmp_path)
    export(RECORDED, "chrome", f"{tmp_path}/new/deep/", "--gzip")
    assert (tmp_path / "trace.pftrace").stat().st_size
    assert os.listdir(tmp_path / "new" / "deep") == ["trace.json.gz"]


@pytest.mark.parametrize("name", ["manifest.json", "run0.gpufl", "cubins/0fe19dff.cubin", "link"])
@pytest.mark.parametrize("form", ["chrome", "csv"])
def test_no_file_of_a_capture_is_overwritten(export, tmp_path, name, form):
    capture = shutil.copytree(RECORDED, tmp_path / "capture")
    (capture / "cubins").mkdir(exist_ok=True)
    (capture / "cubins" / "0fe19dff.cubin").write_bytes(b"\x7fELF")
    (capture / "link").symlink_to("run1.gpufl")
    before = contents(capture)
    assert "error" in export(capture, form, capture / name, status=2)
    assert contents(capture) == before


@pytest.mark.parametrize("make", [os.mkdir, lambda path: os.symlink("../precious", path)])
def test_something_else_under_a_tables_name_stops_the_export(export, tmp_path, make):
    (tmp_path / "out").mkdir()
    (tmp_path / "precious").write_text("mine")
    make(tmp_path / "out" / "sass.csv")
    before = contents(tmp_path)
    assert "sass.csv is in the way" in export(RECORDED, "csv", tmp_path / "out", status=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("form", "output"),
    [("chrome", "old"), ("perfetto", "t"), ("csv", "."), ("parquet", "new/deep")],
)
def test_running_out_of_space_leaves_everything_as_it_was(tmp_path, form, output):
    for name in ("old", "kernels.csv"):
        (tmp_path / name).write_text("an earlier export")
    before, limit = contents(tmp_path), 4000 if form == "csv" else 500
    result = subprocess.run(
        [*COMMAND, "--format", form, "-o", tmp_path / output],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert result.returncode == 2
    assert "File too large" in result.stderr.splitlines()[-1]
    assert contents(tmp_path) == before


def test_standard_output_takes_a_trace_but_a_terminal_takes_nothing_binary():
    piped = subprocess.run([*COMMAND, "--format", "chrome", "-o", "-"], capture_output=True)
    assert sum(each.get("cat") == "kernel" for each in json.loads(piped.stdout)["traceEvents"]) == 9
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as terminal:
        command = [*COMMAND, "--format", "perfetto", "-o", "-"]
        refused = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    assert (refused.returncode, "binary" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("form", "output", "flags", "remedy"),
    [
        ("chrome", "t", ["--table", "kernels"], "parquet or csv"),
        ("perfetto", "t", ["--per-rank"], "--format chrome"),
        ("parquet", "t.gz", [], "compressed inside"),
        ("csv", "-", [], "--table"),
        ("csv", "", [], "Name a file"),
        ("chrome", "absent/t", [], "Choose a writable file"),
        ("csv", "t", ["--rank", "3"], "Leave --rank out"),
        ("csv", "t", ["--from", "soon"], "such as 1.5s"),
    ],
)
def test_bad_usage_names_the_remedy_and_writes_nothing(
    export, tmp_path, monkeypatch, form, output, flags, remedy
):
    monkeypatch.chdir(tmp_path)
    assert remedy in export(RECORDED, form, output, *flags, status=2)
    assert os.listdir(tmp_path) == []
