"""The functions and lines of a C++ program, from its launch to the report."""

import os
import shlex
import shutil
import subprocess
import time

import psutil
import pytest
from support.machine import ROOT, eventually
from support.native_programs import SOURCES, build, mark_of, marked_stacks

import gpufl
from gpufl.source.native.debug_lines import Call, calls_at

SHIFT = "void shift<float>(float*)"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build("as_nvcc_makes.cpp", tmp_path_factory.mktemp("built") / "app", "-g")


def copy_of(built, machine, *stripping):
    program = shutil.copy(built, machine.folder / "my app")
    if stripping:
        subprocess.run(["objcopy", *stripping, program], check=True)
    return program


def charged(result):
    sites = result.summary["call_sites"]
    return {each["kernel"]: mark_of(each["file"], each["line"], each["function"]) for each in sites}


def test_work_belongs_to_the_launch_or_the_library_call_on_any_machine(machine, built):
    program = copy_of(built, machine)
    result = machine.launch([program]).whole()
    program.unlink()
    assert marked_stacks(result) == {
        "_Z5scalePf": ["main_scale", "overload"],
        "_Z5shiftIfEvPT_": ["main_shift", "last_statement"],
        "sort": ["main_sort"],
        "axpy": ["main_saxpy"],
    }
    assert (result.warnings, result.summary["call_sites_note"]) == ("", None)
    (site,) = (each for each in result.summary["call_sites"] if each["kernel"] == SHIFT)
    assert (site["file"], site["function"]) == (str(SOURCES / "as_nvcc_makes.cpp"), "cudaStep")
    shown = machine.gpufl("report", result.path, "--line", f"as_nvcc_makes.cpp:{site['line']}").ok()
    assert "shift(values);" in shown.out
    assert "cudaStep(&value);" in shown.out


def test_without_lines_it_belongs_to_the_function_and_the_report_says_what_gives_lines(
    machine, built
):
    program = copy_of(built, machine, "--strip-debug")
    result = machine.launch([program]).whole()
    sites = result.summary["call_sites"]
    assert {each["function"]: each["launches"] for each in sites} == {
        "main": 2,
        "scale": 1,
        "cudaStep": 1,
    }
    assert {(each["file"], each["line"]) for each in sites} == {(str(program), None)}
    assert result.err.count("Compile with `-g`") == 1
    assert "cudaStep()" in result.err
    assert "--line" not in result.err
    assert "Compile with `-g`" in machine.gpufl("report", result.path, "--line", "app.cu:3").err


def test_lines_come_from_a_separate_debug_file(machine, built):
    debug = machine.folder / "app.debug"
    subprocess.run(["objcopy", "--only-keep-debug", built, debug], check=True)
    program = copy_of(built, machine, "--strip-all", f"--add-gnu-debuglink={debug}")
    assert charged(machine.launch([program]).whole())[SHIFT] == "last_statement"


def test_a_binary_that_is_replaced_during_the_run_keeps_its_lines(machine, built):
    program = copy_of(built, machine)
    script = '"$0"; until [ -e go ]; do sleep 0.02; done'
    with machine.start(["sh", "-c", script, program], "-q") as job:
        launcher = psutil.Process(job.process.pid)
        eventually(lambda: str(program) in (each.path for each in launcher.open_files()))
        program.unlink()
        shutil.copy("/bin/true", program)
        (machine.folder / "go").touch()
        assert charged(job.result().whole())[SHIFT] == "last_statement"


def test_a_line_inside_a_kernel_leads_to_the_listing_that_has_it(machine):
    recorded = ROOT / "tests" / "recorded" / "planted-memory_latency"
    kernel = next(each for each in gpufl.open(recorded).summary()["kernels"] if each["lines"])
    line = kernel["lines"][0]
    refused = machine.gpufl("report", recorded, "--line", f"{line['file']}:{line['line']}")
    advice = shlex.split(refused.err.split("`")[1])
    assert (refused.status, advice[0]) == (2, "--kernel")
    assert f"{line['line']} " in machine.gpufl("report", recorded, *advice).ok().out


def test_without_addr2line_the_report_names_functions_and_the_cause(machine, built):
    result = machine.launch([built], PATH=machine.folder).whole()
    assert charged(result)[SHIFT] == "cudaStep()"
    assert "addr2line was missing" in result.summary["call_sites_note"]


@pytest.mark.parametrize("fate", ["stripped", "rebuilt", "rebuilt without an id", "cut short"])
def test_a_binary_that_cannot_name_its_addresses_gives_no_line_and_a_warning(machine, built, fate):
    stripping = {"stripped": ["--strip-all"], "rebuilt without an id": ["-R", ".note.gnu.build-id"]}
    program, afterwards = copy_of(built, machine, *stripping.get(fate, ())), "true"
    if fate != "stripped":
        content = program.read_bytes()
        if fate == "rebuilt":
            at = content.index(b"\x14\0\0\0\3\0\0\0GNU\0") + 12
            content = content[:at] + bytes(20) + content[at + 20 :]
        (machine.folder / "next").write_bytes(content[:-100] if fate == "cut short" else content)
        afterwards = 'cat next > "$0"'
    result = machine.launch(["sh", "-c", f'"$0"; {afterwards}', program]).whole()
    assert result.summary["call_sites"] == []
    assert f"The stacks in {program} have only addresses" in result.warnings


def test_a_slow_addr2line_is_stopped_and_its_whole_answers_are_kept(tmp_path, monkeypatch):
    answer = r"0x10\nf\n/a.cu:3 (discriminator 2)\nmain\n/src/../a.cu:9\n"
    tool = tmp_path / "addr2line"
    tool.write_text(f"#!/bin/sh\nprintf '{answer * 2}0x20\\ng\\n/a.cu:4'; exec sleep 60\n")
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    began = time.monotonic()
    found = calls_at("app", [0x10, 0x20], timeout_s=0.5)
    assert found == {0x10: [Call(b"main", "/a.cu", 9), Call(b"f", "/a.cu", 3)]}
    assert time.monotonic() - began < 30
