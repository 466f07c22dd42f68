"""Each regime moves its own series on an H100 or H200. Nothing here faults the GPU."""

import json
import sys

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1"]
LOOPBACK = ["--master-addr=127.0.0.1", "--master-port=29579"]
SHORT = ["--verify", "--phase", "3", "--idle", "2.5"]
# As if it were not installed.
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import gpufl.__main__"


def shown(result):
    """The results and the phases of the one rank, printed before anything is asserted."""
    print(result.err)
    assert result.out, result.status
    results = json.loads(result.out)
    (rank,) = results["ranks"]
    print(rank["name"], f"status {result.status} after {result.seconds:.1f} s")
    for phase in rank["phases"]:
        print({key: value for key, value in phase.items() if value and key != "checks"})
    return results, rank["phases"]


def assert_fell(idle):
    assert idle["regime"] == "idle"
    assert max(idle["means"][name] for name in ("sm_active", "tensor_active", "dram_active")) < 2
    assert idle["means"]["pcie_tx"] + idle["means"]["pcie_rx"] < 100e6


def test_bandwidth_and_pcie_show_in_the_telemetry_without_pytorch(machine):
    command = [sys.executable, "-c", WITHOUT_TORCH, "load", *SHORT]
    result = machine.run([*command, "--regimes", "tensor,bandwidth,pcie,allreduce"])
    results, (tensor, bandwidth, first_idle, pcie, second_idle, allreduce) = shown(result)
    assert "PyTorch cannot be imported" in tensor["skipped"]
    assert "torchrun" in allreduce["skipped"]
    assert bandwidth["means"]["dram_active"] > 70
    seen = pcie["means"]["pcie_tx"] + pcie["means"]["pcie_rx"]
    print(f"PCIe: NVML saw {seen / (pcie['rate'] * 1e9):.3f} times the bytes moved")
    assert 0.8 <= seen / (pcie["rate"] * 1e9) <= 1.2
    assert_fell(first_idle)
    assert_fell(second_idle)
    assert first_idle["means"]["memory_used"] < bandwidth["means"]["memory_used"] - 4096
    assert (result.status, results["verification"]) == (0, "passed")


def test_tensor_shows_in_the_telemetry(machine):
    result = machine.gpufl("load", *SHORT, "--regimes", "tensor")
    results, (tensor, idle) = shown(result)
    assert tensor["means"]["tensor_active"] > 70
    assert_fell(idle)
    assert idle["means"]["memory_used"] < tensor["means"]["memory_used"] - 256
    assert (result.status, results["verification"]) == (0, "passed")


def test_nccl_sums_under_torchrun_in_two_cycles(machine):
    options = ["--regimes", "allreduce,nvlink", "--phase", "1", "--idle", "0", "--cycles", "2"]
    result = machine.run([*TORCHRUN, *LOOPBACK, "-m", "gpufl", "load", *options])
    results, phases = shown(result)
    assert (result.status, results["ended"], results["options"]["backend"]) == (
        0,
        "finished",
        "nccl",
    )
    assert [phase["rate"] > 0 for phase in phases if phase["regime"] == "allreduce"] == [True] * 2
    assert all(phase["rate"] or phase["skipped"] for phase in phases)
