"""The options, the output, and the ways in which a run ends."""

import json
import os
import pty
import signal
import subprocess
import time

import pytest
from support.machine import GPUFL, eventually

IMPATIENT = "import gpufl.tools.load.supervision as s; s.START_ALLOWANCE_S, s._STOPPING_S = 2, 1"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--phase nan", "--phase must be"),
        ("--phase 0", "--phase must be"),
        ("--idle -1", "--idle must be"),
        ("--duration inf", "--duration must be"),
        ("--timeout 0", "--timeout must be"),
        ("--cycles 0", "--cycles must be"),
        ("--regimes pcie,warp", "Choose from tensor"),
        ("--regimes=", "Choose from tensor"),
        ("--device -1", "--device must be"),
        ("--device 1", "CUDA shows 1"),
        ("--backend gloo", "torchrun"),
        ("--after-xid exit", "Add --trigger-xid"),
        ("--xid-linger 0", "Add --trigger-xid"),
        ("--trigger-xid --after-xid kill", "choose from"),
        ("--trigger-xid --xid-linger nan", "--xid-linger must be"),
        ("-o missing/out.json", "Cannot write"),
        ("-o .", "Cannot write"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(load, posted, options, words):
    result = load(options)
    assert (result.status, result.out, posted("work"), posted("memory")) == (2, "", [], [])
    assert words in result.err


def test_cycles_repeat_the_regimes_in_the_order_given(load):
    result = load("--regimes PCIe,idle,bandwidth --cycles 2 --phase 0.05 --duration 600").ok()
    walked = [(phase["cycle"], phase["regime"]) for phase in result.phases]
    assert walked == [(cycle, name) for cycle in (1, 2) for name in ("pcie", "idle", "bandwidth")]


def test_a_duration_repeats_the_cycle(load):
    assert load("--regimes idle --phase 0.05 --duration 1").ok().phases[-1]["cycle"] > 1


@pytest.mark.parametrize(
    ("options", "walked"),
    [("--phase 600 --duration 0.3", ["pcie"]), ("--idle 600 --duration 2", ["pcie", "idle"])],
)
def test_a_duration_cuts_the_phase_in_which_it_ends(load, options, walked):
    result = load(f"--regimes pcie,bandwidth {options}").ok()
    assert [phase["regime"] for phase in result.phases] == walked


def test_quiet_with_a_file_prints_nothing(load, machine):
    result = load("--regimes pcie -q -o out.json").ok()
    assert result.out + result.err == ""
    assert json.loads((machine.folder / "out.json").read_text())["ranks"][0]["phases"][0]["rate"]


@pytest.mark.parametrize(("number", "during"), [(signal.SIGINT, "pcie"), (signal.SIGTERM, "idle")])
def test_a_signal_leaves_the_results_so_far_and_no_fault(load, posted, number, during):
    lengths = "--phase 600" if during == "pcie" else "--idle 600"
    with load.start(f"--regimes pcie,bandwidth {lengths} --trigger-xid") as job:
        eventually(lambda: f"{during:<9} started" in job.err and len(posted("work")) > 10)
        job.process.send_signal(number)
        result = load.parsed(job.result())
    assert (result.status, result.json["ended"]) == (128 + number, "interrupted")
    assert (result.phases[-1]["regime"], result.phases[0]["rate"] > 0) == (during, True)
    assert (result.json["xid"], posted("xids")) == (None, [])


def test_a_signal_ends_a_run_that_is_stuck_in_the_driver(load):
    with load.start("--regimes idle,pcie", IMPATIENT, FAKE_DELAY="cuMemHostAlloc=600000") as job:
        eventually(lambda: "done" in job.err)
        time.sleep(0.2)  # This lets the command get into the call that hangs.
        job.process.terminate()
        result = load.parsed(job.result())
    assert (result.status, [phase["regime"] for phase in result.phases]) == (143, ["idle"])


def test_a_gpu_that_hangs_is_an_error(load):
    result = load("--regimes bandwidth --timeout 1", IMPATIENT, FAKE_KERNEL_US=600_000_000)
    assert result.status == 1
    assert "Stuck for 3 s" in result.json["error"]


def test_a_terminal_gets_one_line_that_is_redrawn(load, machine):
    near, far = pty.openpty()
    command = [*GPUFL, "load", "--regimes", "pcie", "--phase", "1", "--idle", "0"]
    environment = machine.environment(TERM="xterm")
    subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=far, check=True)
    os.close(far)
    shown = os.read(near, 1 << 16).decode()
    os.close(near)
    *redrawn, last, cleared = shown.split("\r\x1b[K")
    assert any("[#" in line and "GB/s" in line for line in redrawn)
    assert ("done in" in last, shown.count("\n"), cleared) == (True, 1, "")


def test_off_a_terminal_the_lines_are_plain(load):
    lines = load("--regimes pcie").ok().err.splitlines()
    assert [line.split()[3] for line in lines] == ["started,", "done"]
    assert all(map(str.isprintable, lines))
