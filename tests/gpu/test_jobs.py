"""Real launchers of ranks, and training that must not notice the capture."""

import shutil
import sys
from pathlib import Path

import pytest
from support.machine import GPUFL

PROGRAMS = Path(__file__).parent / "programs"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
LOOPBACK = ["--master-addr=127.0.0.1", "--master-port=29577"]


def by_rank(result, part):
    ranks = [process["rank"] for process in result.summary["processes"]]
    rows = result.capture.kernels.select(["name", "process"]).to_pylist()
    found = [ranks[row["process"]] for row in rows if part in row["name"]]
    return [found.count(rank) for rank in range(4)]


@pytest.mark.parametrize("order", ["gpufl torchrun", "torchrun gpufl"])
def test_torchrun_with_data_loader_workers_gives_one_report(machine, order):
    script = PROGRAMS / "ranks.py"
    if order == "gpufl torchrun":
        result = machine.launch([*TORCHRUN, *LOOPBACK, script], GLOO_SOCKET_IFNAME="lo")
    else:
        path = machine.new_path()
        rank = [*GPUFL, "launch", "--strict", "-o", path, sys.executable, script]
        command = [*TORCHRUN, *LOOPBACK, "--no-python", *rank]
        result = machine.run(command, path, GLOO_SOCKET_IFNAME="lo")
    assert by_rank(result.whole(), "sin_kernel") == [10, 11, 12, 13]
    assert "in 4 ranks" in result.err


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_ranks_of_mpirun_share_a_directory(machine):
    path = machine.new_path()
    program = machine.program("start(); launch('k', 10 + int(os.environ['OMPI_COMM_WORLD_RANK']))")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4"]
    result = machine.run([*mpirun, *GPUFL, "launch", "-o", path, *program], path).whole()
    assert by_rank(result, "k") == [10, 11, 12, 13]


def test_a_deterministic_loss_is_bit_identical_with_each_pass(machine):
    command = [sys.executable, PROGRAMS / "deterministic.py"]
    bare = machine.run(command).ok().out
    result = machine.launch(command, "--pass", "all", "--isolate").ok()
    print(bare)
    assert result.out == bare * 3
    assert all(any(result.column(key).values()) for key in ("launches", "samples", "inst_executed"))
