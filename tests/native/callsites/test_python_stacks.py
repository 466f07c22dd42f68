"""Python stacks on each CPython, compared with what sys._getframe says in the same place."""

import subprocess
import sys
from collections import Counter, defaultdict

import pytest
from native.callsites.witnessed import (
    CASES,
    MAX_DEPTH,
    PROGRAMS,
    assert_as_witnessed,
    of_kind,
    recorded_stacks,
)
from support.machine import ROOT, TORCH, WITH_TORCH

VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")


def python_folder(version):
    if not (folder := ROOT / ".venv" / "pythons" / version).is_dir():
        pytest.skip("install micromamba, and run scripts/install-pythons")
    return folder


def build(machine, name, *flags):
    path = machine.folder / name
    subprocess.run(["gcc", "-std=gnu17", CASES / "embedder.c", *flags, "-o", path], check=True)
    return path


def embedding(machine, version, *flags):
    """Return the command of a Python that loads libpython as a shared library."""
    library = python_folder(version) / "lib" / f"libpython{version}.so"
    return [build(machine, "embedder", "-rdynamic", *flags), library]


def assert_classes_of_modules(stacks):
    def classes(case):
        return [frame["detail"] for frame in of_kind("module", stacks[case][0])]

    assert classes("paths") == ["Net", "Block", "Leaf"]
    assert classes("changed_class") == ["Net", "Block"]


def assert_pauses_are_sampled(capture):
    frames = {row["frame_id"]: row for row in capture.frames.to_pylist()}
    times, threads = defaultdict(Counter), defaultdict(set)
    for row in capture.host_samples.to_pylist():
        names, at = [], row["call_site"]
        while at:
            names.insert(0, frames[at]["name"])
            at = frames[at]["parent_id"]
        if "pause_in" in names[:-1]:
            case, *inner = names[names.index("pause_in") + 1 :]
            times[case][row["state"]] += row["duration_ns"]
            threads[case].add(row["thread"])
            # The two recursions overwrite each other's frames, so a torn read would mix them.
            assert case != "changes_frames" or set(inner) in (set(), {"left"}, {"right"})
    expected = {
        "sleeps": "sleeping",
        "blocks": "blocked",
        "computes": "running",
        "collects": "collecting",
        "on_a_thread": "sleeping",
    }
    for case, state in expected.items():
        assert times[case][state] > max(20e6, times[case].total() / 2), (case, times[case])
    assert times["computes"].keys() == times["changes_frames"].keys() == {"running"}
    assert len(threads["sleeps"] | threads["blocks"] | threads["on_a_thread"]) == 2


@pytest.mark.parametrize(
    ("version", "linking"), [*((each, "static") for each in VERSIONS), ("3.12", "shared")]
)
def test_every_stack_is_the_one_that_python_itself_sees(machine, version, linking):
    folder = python_folder(version)
    python = embedding(machine, version) if linking == "shared" else [folder / "bin" / "python"]
    helper = build(machine, "helper.so", "-shared", "-fPIC")
    result = machine.launch(
        [*python, CASES / "every_case.py", helper],
        "-q",
        PYTHONPATH=f"{PROGRAMS}:{CASES / 'tiny_torch'}",
    ).ok()

    stacks = recorded_stacks(result)
    witnessed = assert_as_witnessed(machine, stacks)
    assert {"reused_code", "reused_modules", "finalizers", "atexit", "shutdown"} <= witnessed
    assert set(stacks) - witnessed == {"no_thread_state", "after_finalizing"}
    for case in set(stacks) - witnessed:
        assert [of_kind("python", stack) for stack in stacks[case]] == [[]]
    assert_classes_of_modules(stacks)
    assert_pauses_are_sampled(result.capture)
    first, second = stacks["one_line"]
    assert first[-1]["frame_id"] == second[-1]["frame_id"]
    assert f"over {MAX_DEPTH} frames deep" in result.warnings
    assert "no Python stack" not in result.warnings
    assert "could not be read" not in result.warnings


def test_a_model_can_be_freed_while_other_threads_run_its_layers(machine):
    command = [sys.executable, CASES / "replaced_models.py", "300"]
    variables = {"PYTHONPATH": f"{PROGRAMS}:{CASES / 'tiny_torch'}", "PYTHONMALLOC": "malloc"}
    stacks = recorded_stacks(machine.launch(command, "-q", **variables).whole())
    paths = {
        kernel: {of_kind("module", stack)[-1]["name"] for stack in each}
        for kernel, each in stacks.items()
    }
    assert paths["first"] == {"Net.layers.0"}
    assert paths["last"] - {"Layer"} == {"Net.layers.7"}
    assert paths["stray"] == {"Layer"}


@pytest.mark.skipif(not TORCH.is_dir(), reason="run scripts/install-torch")
def test_pytorchs_modules_and_compiled_frames_come_out_right(machine):
    command = [sys.executable, CASES / "real_torch.py"]
    result = machine.launch(command, "-q", PYTHONPATH=f"{PROGRAMS}:{WITH_TORCH}").ok()
    stacks = recorded_stacks(result)
    assert {"reused_modules", "encoder", "dynamo"} <= assert_as_witnessed(machine, stacks)
    assert_classes_of_modules(stacks)
    assert any("dynamo_resume" in frame["name"] for frame in stacks["dynamo"][-1])


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ('-DCLAIM="3.9.23 (main)"', "runs on Python 3.9.23."),
        ('-DCLAIM="3.15.0 (main)"', "runs on Python 3.15.0."),
        ('-DCLAIM="3.11.9 (main)"', "Python 3.11.9 whose memory is not laid out as expected"),
        ('-DCLAIM="3.13.1 (main)"', "Python 3.13.1 whose memory is not laid out as expected"),
        ("-DEXPORT=_Py_DecRefShared", "a free-threaded build"),
        ("-DEXPORT=_Py_NegativeRefcount", "a debug build"),
    ],
)
def test_an_unknown_interpreter_gives_no_stacks_and_says_why_once(machine, flag, named):
    code = "from host import *; start(); launch('k', times=3); sync()"
    result = machine.launch([*embedding(machine, "3.12", flag), "-c", code], "-q").ok()
    assert [of_kind("python", stack) for stack in recorded_stacks(result)["k"]] == [[]] * 3
    assert result.warnings.count("no Python stack") == 1
    assert named in result.warnings
