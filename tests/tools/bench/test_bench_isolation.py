"""A benchmark that goes wrong, in any way, costs only its own key."""

import json
import os
import signal

import psutil
import pytest
from support.machine import eventually

from gpufl.tools.bench.catalog import BENCHMARKS

MATRIX = {key for key in BENCHMARKS if key.startswith("matrix")} - {"matrix_mxfp8", "matrix_fp4"}
VECTOR = {key for key in BENCHMARKS if key.startswith("vector")}
SMALL_TABLE = "--table-size 1MiB"


def failures(result):
    """Return the failures, after checking that everything else was measured or skipped."""
    ours = result.ours
    assert result.status == 1, result.err
    assert sorted([*ours["measurements"], *ours["failures"], *ours["skipped"]]) == sorted(
        BENCHMARKS
    )
    assert set(ours["measurements"]) == set(BENCHMARKS) & {*result.json, *result.rates}
    return ours["failures"]


def test_an_abort_a_fault_and_an_error_each_cost_their_own_key(bench):
    result = bench(
        SMALL_TABLE,
        FAKE_ABORT="chase",
        FAKE_FAULT="bandwidth_copy",
        FAKE_FAIL="cuGraphLaunch=999",
        FAKE_TORCH="aborts_in_fp8",
    )
    failed = failures(result)
    assert list(failed) == ["mem_latency_us", "mem_bw_gbps", "empty_kernel_us", "matrix_fp8"]
    assert "signal 6 (Aborted): stand-in: an abort" in failed["mem_latency_us"]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in failed["mem_bw_gbps"]
    assert "cuGraphLaunch failed" in failed["empty_kernel_us"]
    assert "error: Could not measure mem_latency_us, mem_bw_gbps," in result.err
    assert bench.torch_imports == 2


def test_a_hang_is_given_up_on(bench):
    result = bench(f"{SMALL_TABLE} --timeout 5", FAKE_HANG="chase", FAKE_TORCH="missing")
    assert "No answer in 5 s" in failures(result)["mem_latency_us"]
    assert "mem_bw_gbps" in result.json


def test_results_that_fail_their_own_checks_are_left_out(bench):
    failed = failures(
        bench(SMALL_TABLE, FAKE_COMPUTE=0, FAKE_KERNEL_US=50, FAKE_TORCH="always_tf32")
    )
    memory = {"mem_latency_us", "mem_bw_gbps", "pcie_h2d_gbps", "pcie_d2h_gbps"}
    assert set(failed) == {*memory, *VECTOR, "matrix_fp32"}
    assert all("so its time means nothing" in reason for reason in failed.values())
    assert bench.torch_imports == 1


def test_a_copy_that_stops_halfway_and_an_aborting_import_are_caught(bench):
    failed = failures(
        bench(SMALL_TABLE, FAKE_WRONG="bandwidth_copy", FAKE_TORCH="aborts_on_import")
    )
    assert set(failed) == {"mem_bw_gbps", *MATRIX}
    assert "copy kernel left the wrong bytes" in failed["mem_bw_gbps"]
    assert "While importing PyTorch: Its process ended with signal 6" in failed["matrix_fp64"]
    assert bench.torch_imports == 1


def test_a_chase_that_is_one_hop_out_does_not_replace_an_earlier_file(bench, machine):
    (earlier := machine.folder / "arch.json").write_text("earlier")
    result = bench.briefly("-o arch.json", FAKE_WRONG="chase")
    assert (result.status, earlier.read_text()) == (1, "earlier")
    assert "ended on the wrong line" in result.ours["failures"]["mem_latency_us"]


@pytest.mark.parametrize(
    ("torch", "lacking", "reason"),
    [("missing", MATRIX, "torch extra"), ("2.4.1", {"matrix_fp8"}, "PyTorch 2.5 or newer")],
)
def test_what_pytorch_cannot_do_is_skipped_with_the_remedy(bench, torch, lacking, reason):
    result = bench("--skip-latency", FAKE_TORCH=torch).ok()
    assert set(result.rates) == VECTOR | MATRIX - lacking
    assert all(reason in result.ours["skipped"][key] for key in lacking)


def interrupted(bench, number, options):
    """Signal a run while its second benchmark hangs, and check that it leaves no worker."""
    with bench.start(f"{SMALL_TABLE} {options}", FAKE_HANG="bandwidth_fill") as job:
        eventually(lambda: "mem_latency_us" in job.err)
        command = psutil.Process(job.process.pid)
        workers = command.children()
        assert sum(map(has_loaded_cuda, [command, *workers])) == 1
        os.killpg(job.process.pid, number)
        result = bench.finish(job)
    assert len(workers) == 2
    eventually(lambda: not any(map(is_alive, workers)))
    return result


def has_loaded_cuda(process):
    return any("libcuda.so" in each.path for each in process.memory_maps())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_ctrl_c_keeps_what_was_measured_and_leaves_no_child(bench, machine):
    result = interrupted(bench, signal.SIGINT, "-o arch.json")
    written = json.loads((machine.folder / "arch.json").read_text())
    assert (result.status, written["mem_latency_us"]) == (130, 0.133)
    assert written["gpufl"]["not_reached"] == list(BENCHMARKS)[1:]
    assert "Traceback" not in result.err


def test_a_run_that_was_cut_short_does_not_replace_an_earlier_file(bench, machine):
    (earlier := machine.folder / "arch.json").write_text("earlier")
    result = interrupted(bench, signal.SIGTERM, "-o arch.json")
    assert (result.status, earlier.read_text()) == (143, "earlier")
    assert result.json["mem_latency_us"] == 0.133


def test_a_killed_command_leaves_neither_workers_nor_a_draft(bench, machine):
    assert interrupted(bench, signal.SIGKILL, "-o arch.json").status == -signal.SIGKILL
    assert not [*machine.folder.glob("arch.json"), *machine.folder.glob(".gpufl-draft*")]
