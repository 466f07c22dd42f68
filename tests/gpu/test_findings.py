"""Each planted defect is found on a real GPU, and its healthy twin is left alone."""

import subprocess
import sys

import pytest
from support import planted

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--master-addr=127.0.0.1", "--master-port=29578"]
IN_CUDA = [case for case in planted.CASES if not case.startswith("straggler")]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = tmp_path_factory.mktemp("planted") / "planted"
    command = ["nvcc", "-O3", "-lineinfo", "-arch=native", planted.SOURCE, "-o", program]
    subprocess.run(command, check=True)
    return program


def test_every_planted_case_is_checked(machine, program):
    assert sorted(machine.run([program, "--list"]).ok().out.split()) == sorted(IN_CUDA)


@pytest.mark.parametrize("case", IN_CUDA)
def test_a_planted_case_gets_its_finding_and_no_other(machine, program, case):
    planted.check(case, machine.launch([program, case], "--pass", "all").ok().summary)


@pytest.mark.parametrize("case", ["straggler", "straggler_healthy"])
def test_only_a_late_rank_is_a_straggler(machine, case):
    command = [*TORCHRUN, *LOOPBACK, planted.PROGRAMS / "planted_straggler.py"]
    command += ["--healthy"] if case.endswith("_healthy") else []
    planted.check(case, machine.launch(command).whole().summary)
