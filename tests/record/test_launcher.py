import json
import os
import pty
import shutil
import signal
import stat
import subprocess
import sys

import psutil
import pytest
from support.machine import DEPENDENCIES, GPUFL, ONE_KERNEL, ROOT

import gpufl
from gpufl.record import native


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_arguments_and_streams_belong_to_the_target(machine, separator):
    program = machine.program(ONE_KERNEL + "import sys; print(sys.argv[1:], sys.stdin.read())")
    words = ["--pass", "x", "-o", "--", "--help", ""]
    result = machine.launch([*separator, *program, *words], stdin="typed").ok()
    assert result.out == f"{words} typed\n"
    assert "Capture complete" in result.err


def test_the_target_gets_the_signal_settings_and_descriptors_of_a_direct_run(machine):
    def state(result):
        blocked, ignored, *descriptors = result.ok().out.split()
        return blocked, int(ignored, 16) % 2**31, descriptors  # glibc keeps signals 32 and 33

    command = ["sh", "-c", "grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2; ls /proc/self/fd"]
    assert state(machine.launch(command)) == state(machine.run(command))


def test_a_closed_standard_output_stays_closed_for_the_target(machine):
    target = ["sh", "-c", "test -e /proc/$$/fd/1 || exit 7"]
    assert machine.run(["sh", "-c", '"$@" >&-', "sh", *GPUFL, "launch", *target]).status == 7


@pytest.mark.parametrize(("ending", "status"), [("exit(7)", 7), ("import os; os.abort()", 134)])
def test_a_failed_run_gives_its_status_and_stops_the_later_passes(machine, ending, status):
    result = machine.launch(f"{ONE_KERNEL}print('ran', flush=True); {ending}", "--pass", "all")
    assert (result.status, result.out) == (status, "ran\n")
    assert "The sass run did not take place" in result.warnings


@pytest.mark.parametrize(
    ("program", "status"),
    [
        (ONE_KERNEL, 0),
        ("pass", 125),
        ("start()", 125),
        (ONE_KERNEL + "import os; os._exit(0)", 125),
        ("exit(4)", 4),
    ],
    ids=["whole", "no-cuda", "empty", "unfinished", "failed"],
)
def test_strict_refuses_an_empty_or_incomplete_capture(machine, program, status):
    assert machine.launch(program, "--strict").status == status
    assert machine.launch(program).status == (4 if status == 4 else 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--pass", "kernal"], "Unknown pass 'kernal'. Choose from kernel, counters, pcsampling"),
        (["-o", ""], "-o is empty"),
        (["--pass", ""], "Unknown pass ''"),
        (["--pass", "pcsampling", "--sampling-period", "4096"], "from 5 to 31"),
        (["--pass", "sass", "--launch-count", "0"], "--launch-count must be a whole number from 1"),
        (["--pass", "all", "--launch-skip=-1"], "--launch-skip must be a whole number from 0"),
        (["--pass", "sass", "--kernel", "gemm("], "is not a regular expression"),
        (["--kernel", "gemm"], "applies only to the counters or sass pass"),
        (["--pass", "sass", "--sampling-period", "9"], "applies only to the pcsampling pass"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2(machine, options, words):
    result = machine.launch("print('ran')", *options).refused()
    (line,) = result.err.splitlines()
    assert words in line


def test_a_command_is_required(machine):
    result = machine.launch([])
    assert (result.status, result.path.exists()) == (2, False)
    assert "No command was given" in result.err


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("./missing", 127, "was not found"),
        ("", 127, "was not found"),
        ("plain", 127, "Write ./plain"),
        ("./plain", 126, "Permission denied"),
        ("./folder", 126, "cannot be run"),
        ("./script", 126, "interpreter was not found"),
        ("./windows", 126, "Windows line ending"),
        ("train.py", 127, "train.py`"),
        ("VAR=1", 127, "Write `env VAR=1 COMMAND`"),
    ],
)
def test_a_command_that_cannot_run_gets_the_status_of_a_shell(machine, command, status, words):
    (machine.folder / "plain").write_text("#!/bin/sh\n")
    (machine.folder / "folder").mkdir()
    (machine.folder / "script").write_text("#!/no/such/shell\n")
    (machine.folder / "script").chmod(0o755)
    (machine.folder / "windows").write_bytes(b"#!/usr/bin/env sh\r\n")
    (machine.folder / "windows").chmod(0o755)
    (machine.folder / "train.py").touch()
    result = machine.launch([command], "--quiet")
    assert (result.status, result.path.exists()) == (status, False)
    (line,) = result.err.splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("used", "output_not_empty"),
        ("used/.notes", "output_not_empty"),
        ("used/.notes/below", "output_unwritable"),
        ("/proc/gpufl", "output_unwritable"),
    ],
)
def test_an_unusable_output_is_refused_and_nothing_is_overwritten(machine, output, reason):
    notes = machine.folder / "used" / ".notes"
    notes.parent.mkdir()
    notes.write_text("mine")
    result = machine.gpufl("launch", "-o", output, "echo", "ran")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert reason in result.err
    with pytest.raises(gpufl.NotReadyError) as error, gpufl.capture(output=machine.folder / output):
        pass
    assert error.value.reason == reason
    assert (os.listdir(notes.parent), notes.read_text()) == ([".notes"], "mine")


def test_the_default_output_is_kept_only_if_it_holds_something(machine):
    machine.gpufl("launch", "true").ok()
    assert list(machine.folder.glob("gpufl-*")) == []
    result = machine.gpufl("launch", *machine.program("import os; os.chdir('/')\n" + ONE_KERNEL))
    (folder,) = machine.folder.glob("gpufl-*")
    assert f"gpufl report {folder.name}" in result.err
    assert gpufl.open(folder).kernels.num_rows == 1


def test_files_are_private_and_hold_only_the_variables_they_need(machine):
    result = machine.launch(ONE_KERNEL, API_TOKEN="hunter2", RANK=3).whole()
    assert result.summary["processes"][0]["rank"] == 3
    for file in result.path.rglob("*"):
        assert stat.S_IMODE(file.stat().st_mode) == (0o700 if file.is_dir() else 0o600)
        assert file.is_dir() or b"hunter2" not in file.read_bytes()


def test_each_process_of_a_tree_has_its_own_file(machine):
    worker = " ".join(machine.program(ONE_KERNEL))
    result = machine.launch(["sh", "-c", f"{worker} & {worker} & {worker}; wait"]).whole()
    assert result.column("launches") == {"k": 3}
    assert len(result.capture.kernels["pid"].unique()) == len(result.summary["processes"]) == 3


def test_another_injection_is_refused_not_replaced(machine):
    result = machine.launch(ONE_KERNEL, CUDA_INJECTION64_PATH="/opt/tool.so")
    assert result.status == 2
    assert "/opt/tool.so" in result.err


def test_manual_mode_without_a_handshake_says_so(machine):
    silent, shakes = (" ".join(machine.program(code + ONE_KERNEL)) for code in ("", "handshake();"))
    result = machine.launch(["sh", "-c", f"{silent}; {shakes}"], "--manual").ok()
    assert (result.summary["complete"], result.column("launches")) == (False, {"k": 1})
    assert result.warnings.count("never called GpuFlight") == 1


def test_a_child_that_ends_just_after_the_target_is_waited_for(machine):
    late = " ".join(machine.program("import time; time.sleep(0.3)\n" + ONE_KERNEL))
    result = machine.launch(["sh", "-c", f"{late} >&- 2>&- &"], "--strict").whole()
    assert "Capture complete" in result.err


def test_a_daemon_is_named_and_left_running(machine):
    result = machine.launch(["sh", "-c", "sleep 30 >&- 2>&- & echo $!"]).ok()
    os.kill(int(result.out), signal.SIGKILL)
    assert f"outlived the target and may still add to the capture: {int(result.out)}." in result.err


def test_stopping_the_target_spares_the_launchers_other_children(machine):
    launch = " ".join([*GPUFL, "launch", *machine.program(ONE_KERNEL)])
    script = f"sleep 30 >&- 2>&- & echo $!; exec {launch}"
    result = machine.run(["sh", "-c", script], FAKE_FAIL="cuptiActivityEnable=14")
    assert result.status == 125
    bystander = psutil.Process(int(result.out))
    assert bystander.status() != psutil.STATUS_ZOMBIE
    bystander.kill()


def test_pythons_locale_coercion_does_not_reach_the_target(machine):
    bare = ["env", "-u", "LANG", "-u", "LC_ALL", "-u", "LC_CTYPE"]
    assert "LC_CTYPE" not in machine.run([*bare, *GPUFL, "launch", "env"]).ok().out


def test_manual_mode_works_from_a_path_with_a_space_and_keeps_other_preloads(machine):
    site = machine.folder / "my site"
    package = shutil.copytree(ROOT / "gpufl", site / "gpufl")
    for built in (native.library_path(), native.header_path()):
        shutil.copytree(built.parent, package / built.parent.name, dirs_exist_ok=True)
    program = machine.program("import os; init(); print(*handshake(), os.environ['LD_PRELOAD'])")
    launcher = [sys.executable, "-S", "-m", "gpufl", "launch", "--manual", *program]
    path = os.pathsep.join([str(site), machine.variables["PYTHONPATH"], DEPENDENCIES])
    result = machine.run(launcher, PYTHONPATH=path, LD_PRELOAD="libm.so.6").ok()
    assert result.out.startswith("1 None libm.so.6:")
    assert result.out.endswith("libgpufl-0.so\n")


def test_a_temporary_folder_too_deep_for_a_socket_is_avoided(machine):
    (deep := machine.folder / ("d" * 120)).mkdir()
    result = machine.launch("start()", TMPDIR=deep, FAKE_FAIL="cuptiActivityEnable=14")
    assert result.status == 125


COUNTS_SIGNALS = """
    import signal, time
    got = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: got.append(number))
    start(); launch("k"); print("waiting", flush=True)
    while not got:
        time.sleep(0.01)
    time.sleep(0.5)
    open("signals", "a").write(str(got))
"""


def signals_seen(machine, send, **streams):
    command = [*GPUFL, "launch", "--pass", "all", *machine.program(COUNTS_SIGNALS)]
    options = {"cwd": machine.folder, "env": machine.environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options, **streams) as launcher:
        assert launcher.stdout.readline() == b"waiting\n"
        send(launcher)
        return launcher.wait(30), json.loads((machine.folder / "signals").read_text())


def test_a_signal_to_the_launcher_is_passed_on_and_ends_the_later_runs(machine):
    assert signals_seen(machine, subprocess.Popen.terminate) == (143, [signal.SIGTERM])


def test_ctrl_c_at_the_terminal_reaches_the_target_once(machine):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    options = {"stdin": terminal, "start_new_session": True, "preexec_fn": take_terminal}
    seen = signals_seen(machine, lambda _: os.write(keyboard, b"\x03"), **options)
    assert seen == (130, [signal.SIGINT])


def test_a_command_that_cannot_run_leaves_no_parent_of_its_output(machine):
    assert machine.gpufl("launch", "-o", "runs/today/first", "./missing").status == 127
    assert not (machine.folder / "runs").exists()


@pytest.mark.parametrize("variables", [{}, {"OPENBLAS_NUM_THREADS": "4"}])
def test_importing_for_the_summary_beside_one_run_does_not_change_the_next(machine, variables):
    machine.fork_server = None
    machine.variables.pop("OPENBLAS_NUM_THREADS", None)
    program = """
        start(); launch("k"); sync()
        while "_multiarray_umath" not in open(f"/proc/{os.getppid()}/maps").read():
            time.sleep(0.05)
        say(os.environ.get("OPENBLAS_NUM_THREADS"))
    """
    result = machine.launch(program, "--pass", "kernel,sass", **variables).whole()
    assert result.out.split() == [str(variables.get("OPENBLAS_NUM_THREADS"))] * 2
