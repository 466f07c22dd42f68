import json
import os
import re
import shutil
import subprocess

import pytest
from support.machine import GPUFL, RECORDED

import gpufl


def test_json_is_the_summary_and_has_the_promised_keys(machine):
    report = json.loads(machine.gpufl("report", RECORDED, "--format", "json").ok().out)
    assert report == gpufl.open(RECORDED).summary()
    assert report["schema"] == 1
    process, kernel = report["processes"][0], report["kernels"][0]
    assert set(process) >= {"pid", "rank", "passes", "end", "dropped", "readiness"}
    assert set(process["readiness"]) >= {"state", "reason", "init_ms"}
    promised = "name launches total_ns samples stalls sass_launches inst_executed lines variants"
    assert set(kernel) >= {*promised.split(), "thread_inst_executed"}


def test_text_leads_with_the_verdict_and_shows_each_pass(machine):
    lines = [
        " ".join(line.split()) for line in machine.gpufl("report", RECORDED).ok().out.splitlines()
    ]
    assert lines[0].startswith("Capture complete: ")
    times = "3 18.3 ms 83.7% 6.13 ms 6.14 ms"
    assert f"memory_latency {times} 282,608 long_scoreboard 98% 17.8M 32.0" in lines
    assert "memory_latency 282,608 long_scoreboard 98%" in lines
    assert "divergence 3 752,618,592 2.0" in lines


def test_top_says_how_many_it_leaves_out(machine):
    assert machine.gpufl("report", RECORDED, "--top", "1").ok().out.count("and 2 more") == 3


def test_it_writes_to_a_file_but_not_over_a_capture(machine):
    folder = shutil.copytree(RECORDED, machine.folder / "capture")
    assert machine.gpufl("report", folder, "-o", "report.txt").ok().out == ""
    assert (machine.folder / "report.txt").read_text().startswith("Capture complete")
    for file in (folder / "manifest.json", folder / "run0.gpufl", "no/such/folder"):
        result = machine.gpufl("report", folder, "-o", file)
        assert (result.status, result.err.count("\n")) == (2, 1)
    assert gpufl.open(folder).summary()["complete"]


@pytest.mark.parametrize("path", ["missing", "empty", "other", "other/manifest.json"])
def test_what_is_no_capture_gets_one_line_and_status_2(machine, path):
    (machine.folder / "empty").mkdir()
    (machine.folder / "other").mkdir()
    (machine.folder / "other" / "manifest.json").write_text('{"name": "a web app"}')
    result = machine.gpufl("report", path)
    assert (result.status, result.out) == (2, "")
    (line,) = result.err.splitlines()
    assert f"{path} is not a capture" in line


def test_names_stay_text_in_every_output(machine):
    symbols = [b'[bold]"q"\\:smile:[/x]', b"\x1b[2J\xff\xfe", "größe".encode(), b"t" * 100_000]
    # The first screen names only the largest kernels, so their times differ.
    launches = (f"launch({name}, ms={16 >> at})" for at, name in enumerate(symbols))
    result = machine.launch("\n".join(["start()", *launches]), "--pass", "all", "--no-isolate")
    report = json.loads(machine.gpufl("report", result.whole().path, "--format=json").ok().out)
    names = {symbol.decode(errors="backslashreplace") for symbol in symbols}
    assert {kernel["name"] for kernel in report["kernels"]} == names
    for text in (
        result.err,
        machine.gpufl("report", result.path, PYTHONIOENCODING="ascii").ok().out,
    ):
        assert '[bold]"q"\\:smile:[/x]' in text
        assert "\\x1b[2J\\xff\\xfe" in text
        assert "\x1b" not in text


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_closed_pipe_or_a_full_disk_gives_no_traceback(machine, form):
    def report(descriptor):
        command = [*GPUFL, "report", RECORDED, "--format", form]
        done = subprocess.run(
            command, cwd=machine.folder, stdout=descriptor, stderr=subprocess.PIPE
        )
        os.close(descriptor)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert report(writer) == (141, b"")
    full = report(os.open("/dev/full", os.O_WRONLY))
    assert full == (1, b"gpufl: error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_takes_the_colours_off_a_terminal(machine, no_color):
    screen, terminal = os.openpty()
    environment = machine.environment(TERM="xterm", NO_COLOR=no_color)
    subprocess.run([*GPUFL, "report", RECORDED], stdout=terminal, env=environment, check=True)
    shown = os.read(screen, 4096).decode(errors="ignore")
    os.close(screen), os.close(terminal)
    assert "Capture complete" in shown
    assert bool(re.search(r"\x1b\[(\d+;)*3\dm", shown)) == (not no_color)
