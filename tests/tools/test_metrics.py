"""`gpufl metrics`, and the sets that the library plans. These use NVIDIA's real host library."""

import re
from functools import cache
from typing import NamedTuple

import pytest
from support.machine import Machine

from gpufl.model import metrics
from gpufl.model.metrics import TensorOps, tensor_ops

# The number of sets that every kernel is measured with, and the types of the tensor cores.
CHIPS = {
    "TU104": (3, "fp16 int8 int4"),
    "GA100": (3, "bf16 fp16 tf32 int8 int4 fp64"),
    "AD102": (3, "bf16 fp16 tf32 fp8 int8 int4 fp64"),
    "GH100": (2, "bf16 fp16 tf32 fp8 int8 fp64"),
    "GB100": (2, "bf16 fp16 tf32 fp8 fp4 int8 fp64"),
    "GB202": (3, "bf16 fp16 tf32 fp8 fp4 int8 fp64"),
}
PERCENT = ".pct_of_peak_sustained_elapsed"
ESSENTIAL = {
    "sm__cycles_active.max",
    *(metrics.OCCUPANCY_PERCENT, metrics.ISSUE_PERCENT, metrics.TENSOR_PERCENT),
    *(metrics.L1_SECTORS, metrics.L1_HIT_PERCENT, metrics.L2_SECTORS, metrics.WARP_CYCLES),
    *(metrics.SM_ACTIVE_PERCENT, metrics.SM_CLOCK_HZ),
}
NEEDED = {
    *(metrics.L2_HIT_SECTORS, metrics.L1_PERCENT, metrics.SHARED_BANK_CONFLICTS),
    metrics.SHARED_WAVEFRONTS,
}
OPTIONAL = {
    *(metrics.DRAM_PERCENT, *metrics.DRAM_READ_BYTES, *metrics.DRAM_WRITE_BYTES),
    *(*metrics.L2_PERCENTS, *metrics.PIPE_PERCENTS, *metrics.STALL_CYCLES),
    *(name for weights in metrics.PIPE_FLOPS.values() for name in weights),
}


class Planned(NamedTuple):
    passes: int
    conditional: bool
    names: list[str]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("metrics"))


@cache
def sets_of(machine, chip, asked=""):
    printed = machine.gpufl("metrics", "--chip", chip, "--sets", asked).ok().out
    blocks = [block.splitlines() for block in printed.strip().split("\n\n")]
    return [
        Planned(int(re.search(r"\((\d+) pass", head)[1]), "only" in head, " ".join(names).split())
        for head, *names in blocks
    ]


def names_in(sets):
    return [name for each in sets for name in each.names if name != metrics.DURATION_NS]


@pytest.mark.parametrize("chip", CHIPS)
def test_the_default_sets_need_no_replay_and_hold_what_the_report_reads(real, chip):
    sets, (count, dtypes) = sets_of(real, chip), CHIPS[chip]
    assert {(each.passes, each.names[0]) for each in sets} == {(1, metrics.DURATION_NS)}
    common = [each for each in sets if not each.conditional]
    assert (len(common), sets[0]) == (count, common[0])

    first, names = set(sets[0].names), names_in(sets)
    assert first >= ESSENTIAL
    assert first & set(metrics.DRAM_READ_BYTES)
    assert first & set(metrics.DRAM_WRITE_BYTES)
    assert (metrics.DRAM_PERCENT in first) == (chip != "TU104")
    assert set(names_in(common)) >= NEEDED
    pipes = {metrics.PIPE_PERCENTS.get(name) for name in names_in(common)}
    assert {"FMA", "FP16", "FP64", "ALU", "XU"} <= pipes
    assert set(metrics.STALL_CYCLES) <= set(names)
    once = [name for name in names if name != metrics.SM_CLOCK_HZ]
    assert (len(once), len(names) - len(once)) == (len(set(once)), len(sets))

    # Every other name counts tensor operations, and none of them is a total of the others.
    others = set(names) - ESSENTIAL - NEEDED - OPTIONAL
    counts = {name for name in others if name.endswith(".sum")}
    others.discard("sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum" + PERCENT)
    assert others - counts == {name + PERCENT for name in counts}
    ops = tensor_ops(dict.fromkeys(names, 1))
    assert sum(ops.values()) == len(counts)
    assert {kind.dtype for kind in ops if not kind.sparse} == set(dtypes.split())


def test_each_name_that_the_report_knows_is_measured_on_some_chip(real):
    assert {name for chip in CHIPS for name in names_in(sets_of(real, chip))} >= OPTIONAL


def test_a_total_that_was_asked_for_is_not_counted_twice():
    values = {
        "sm__ops_path_tensor_op_hgmma_src_bf16_dst_fp32_sparsity_off.sum": 8,
        "sm__ops_path_tensor_op_hmma_src_bf16_dst_fp32_sparsity_off.sum": 2,
        "sm__ops_path_tensor_src_bf16_dst_fp32.sum": 10,
        "sm__ops_path_tensor_op_utcqmma_src_fp4_fp6_fp8_dst_fp32_sparsity_on.sum": 4,
    }
    assert tensor_ops(values) == {TensorOps("bf16", False): 10, TensorOps("fp8", True): 4}


def test_asked_metrics_of_one_pass_are_added_with_no_replay(real):
    asked = ["sm__inst_executed.sum", "smsp__warps_issue_stalled_membar.sum", "dram__bytes.sum"]
    sets = sets_of(real, "GH100", ",".join(asked))
    assert {each.passes for each in sets} == {1}
    assert {*asked, *ESSENTIAL} <= set(sets[0].names)
    assert set(names_in(sets)) >= NEEDED


@pytest.mark.parametrize("chip", ["GA100", "GH100"])
def test_the_detailed_set_is_one_replay_before_the_default_sets(real, chip):
    replayed, *others = sets_of(real, chip, metrics.DETAILED)
    shown = {name for section in metrics.SECTIONS.values() for name in section}
    assert replayed.passes > 1
    assert set(replayed.names) >= ESSENTIAL | shown
    assert set(replayed.names) - shown <= set(others[0].names)
    assert others == sets_of(real, chip)


def test_names_are_listed_for_a_chip_with_no_gpu(real):
    lines = real.gpufl("metrics", "--chip", "ad102", "DRAM", "read from").ok().out.splitlines()
    assert ".sum.per_second" in lines[0].split()
    assert "dram__bytes_read" in [line.split()[0] for line in lines[1:] if line]
    assert all("read from" in line for line in lines[1:] if line)
    assert "GH100 in an H100" in real.gpufl("metrics", "--chip", "H100").err
