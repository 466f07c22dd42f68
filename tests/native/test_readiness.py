import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support.machine import ROOT

from gpufl.record import native

NATIVE = ROOT / "native"


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    program = tmp_path_factory.mktemp("readiness") / "cases"
    source = Path(__file__).with_name("readiness_cases.cpp")
    subprocess.run(
        ["g++", "-std=c++17", "-pthread", "-I", NATIVE, source, "-o", program], check=True
    )
    return lambda steps: subprocess.check_output([program, *steps.split()], text=True).split()


def test_empty_required_set_is_ready_once_evaluated(play):
    assert play("evaluate tally?") == ["ready"]


def test_empty_required_set_is_not_ready_before_evaluation(play):
    assert play("tally?") == ["activity_not_enabled"]


def test_a_failure_before_evaluation_is_reported_first(play):
    assert play("record:one tally? evaluate tally?") == ["one", "one"]


def test_a_failure_after_evaluation_ends_readiness(play):
    assert play("evaluate tally? record:one tally?") == ["ready", "one"]


def test_the_first_failure_latches(play):
    assert play("record:one record:two evaluate record:three evaluate tally?") == ["one"]


def test_evaluating_twice_changes_nothing(play):
    assert play("evaluate tally? evaluate tally?") == ["ready", "ready"]


def test_a_capture_moves_from_idle_to_ready_once(play):
    steps = "state? begin state? succeed state? begin succeed state? wait? announcements?"
    assert play(steps) == ["0", "1", "2", "2", "1", "1"]


def test_a_failed_capture_never_becomes_ready(play):
    steps = "begin fail:one succeed fail:two begin wait? failure? announcements?"
    assert play(steps) == ["0", "one", "1"]


def test_a_first_context_can_still_fail_a_ready_capture(play):
    assert play("begin succeed wait? fail:late wait? failure?") == ["1", "0", "late"]


@pytest.mark.parametrize("steps", ["begin wait? succeed", "begin sleep succeed wait?"])
def test_a_timeout_latches(play, steps):
    assert play(f"{steps} failure?") == ["0", "init_timeout"]


def test_the_deadline_runs_from_the_start_of_initialization(play):
    assert play("sleep begin succeed wait?") == ["1"]


def library_with(name, text, folder):
    """Links the objects of scripts/build again, with `text` in place of the source file `name`."""
    build, source, library = (
        ROOT / "build" / "native",
        folder / "changed.cpp",
        folder / "changed.so",
    )
    source.write_text(text)
    units = json.loads((build / "compile_commands.json").read_text())
    others = [build / unit["output"] for unit in units if Path(unit["file"]) != NATIVE / name]
    assert len(others) == len(units) - 1
    headers = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "include")
    compiler = ["g++", "-std=c++17", "-shared", "-fPIC", "-pthread", "-I", NATIVE, "-I", headers]
    linker = ["-static-libstdc++", f"-Wl,--version-script={NATIVE / 'exports.map'}", "-ldl"]
    subprocess.run([*compiler, source, *others, *linker, "-o", library], check=True)
    return library


def test_the_handshake_fails_when_the_empty_set_rule_is_taken_out(machine, tmp_path):
    name, rule = "passes/pass_set.cpp", "  tally.mark_evaluated();"
    text = (NATIVE / name).read_text()
    assert text.count(rule) == 1
    changed = library_with(name, text.replace(rule, f"if (!kinds_.empty()) {rule}"), tmp_path)

    def handshakes(library):
        program = machine.program("init(); print(*handshake())")
        settings = {"LD_PRELOAD": library, "GPUFL_OUTPUT": tmp_path}
        passes = ("kernel", "pcsampling", "sass")
        return [machine.run(program, GPUFL_PASSES=name, **settings).ok().out for name in passes]

    assert handshakes(native.library_path()) == ["1 None\n"] * 3
    broken = handshakes(changed)
    assert broken == ["1 None\n", "0 activity_not_enabled\n", "0 activity_not_enabled\n"]
