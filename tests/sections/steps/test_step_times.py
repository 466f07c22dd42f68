"""The `steps` key: times, warm-up, slow steps and MFU, and what the steady pass is fed."""

import os
import random

import pytest
from support.machine import ROOT
from support.made_up import H100, write_job
from support.made_up_stacks import installed, line, operator
from support.played.made_up_loops import KERNEL_NS, ORIGIN_NS, Program

import gpufl
from gpufl.cli import main
from gpufl.engine.joins import WORK_TABLES
from gpufl.format.directory import read_directories
from gpufl.sections import summary as summarizing
from gpufl.sections.section import Scope, Section

RECORDED = ROOT / "tests/recorded"
BF16_PEAK = 4096 * H100["sms"] * H100["sm_clock_khz"] * 1e3
PAUSE_NS = 2_000_000


def step(program, pause_ns=PAUSE_NS, ns=KERNEL_NS):
    with program.step():
        program.pause(pause_ns)
        with program.at(line("/t.py", 5)):
            program.upload()
        with program.at(line("/t.py", 6)):
            program.launch("a", "b", "c", ns=ns)
            program.item()


def steps_of(folder, *processes, **filters):
    return gpufl.open(write_job(folder, *processes)).summary(**filters)["steps"]


def test_the_median_step_adds_up_and_the_warm_up_has_its_causes(tmp_path):
    program = Program()
    with program.at(line("/t.py", 2), installed("triton/runtime/autotuner.py", 9, "_bench")):
        for _ in range(100):
            program.launch("a", ns=10**6)
            program.wait()
    for number in range(12):
        step(program, PAUSE_NS * (2 if number < 3 else 1))
    steps = steps_of(tmp_path, program.process())
    step_ns = program.ends[-1] - program.ends[-2]
    assert (steps["total"], steps["count"], steps["warm_up_steps"]) == (12, 9, 3)
    assert steps["median_ns"] == steps["p95_ns"] == steps["typical"]["duration_ns"] == step_ns
    assert (steps["launches"], steps["busy_ns"]) == (3, 5 * KERNEL_NS)
    assert steps["idle_ns"] == step_ns - 5 * KERNEL_NS
    assert steps["warm_up_ns"] == program.ends[2] - ORIGIN_NS - 1000
    assert steps["warm_up_causes"][0] == {
        "what": "autotuning",
        "duration_ns": pytest.approx(10**8, rel=0.02),
    }
    assert (steps["slow"], steps["flops"], steps["mfu"]) == ([], None, None)


@pytest.mark.parametrize(("tried", "cause"), [(0, "host code"), (4, "autotuning")])
def test_cudnns_trials_are_known_by_kernels_that_never_run_again(tmp_path, tried, cause):
    program = Program()
    for number in range(6):
        step(program)
        with program.at(line("/t.py", 7)):
            program.pause(10**9 * (number == 0))
            program.launch(*(f"fprop{n}" for n in range(1 + tried * (number == 0))))
    assert steps_of(tmp_path, program.process())["warm_up_causes"][0]["what"] == cause


def test_a_slow_step_says_what_differed(tmp_path, capsys):
    program = Program()
    for number in range(30):
        step(program, 50 * 10**6 if number == 9 else PAUSE_NS, 10**7 if number == 14 else KERNEL_NS)
        if number == 20:
            with program.at(line("/t.py", 9)):
                program.launch(*["evaluate"] * 20, ns=10**6)
                program.wait()
    steps = steps_of(tmp_path, program.process())
    found = [(each["number"], *each["differences"]) for each in steps["slow"]]
    assert [(n, d["what"], d["call_site"]["line"], d["launches"]) for n, d in found] == [
        (9, "idle", 5, 0),
        (14, "longer work", 6, 0),
        (20, "more work", 9, 20),
    ]
    assert [d["duration_ns"] for _, d in found] == pytest.approx([48e6, 30e6, 20e6], rel=0.01)
    assert (steps["count"], steps["slow_count"], steps["other_steps"]) == (26, 3, 3)
    assert steps["other_ns"] == sum(each["duration_ns"] for each in steps["slow"])
    assert main(["report", str(tmp_path)]) == 0
    assert "20.0 ms  20 more launches at t.py:9" in capsys.readouterr().out


def test_mfu_counts_the_outermost_ranges_that_declare_flops(tmp_path):
    program = Program()
    for _ in range(6):
        with program.range("forward", flops=10**11, dtype="bfloat16"):
            parent = len(program.tables["ranges"]) + 2
            with program.range("layer", flops=10**10, dtype="bfloat16", parent_id=parent):
                step(program)
    job = gpufl.open(write_job(tmp_path, program.process()))
    steps = job.summary()["steps"]
    rate = 10**11 / steps["median_ns"] * 1e9
    assert (steps["flops"], steps["tflops"]) == (10**11, pytest.approx(rate / 1e12, rel=1e-3))
    assert steps["mfu"] == pytest.approx(rate / BF16_PEAK, rel=1e-3)
    measured = job.summary(arch=RECORDED / "arch.json")["steps"]["mfu"]
    assert steps["mfu"] < measured < 2 * steps["mfu"]


def test_mfu_weighs_each_operator_by_the_peak_of_its_type(tmp_path):
    program = Program()
    for _ in range(6):
        step(program)
        for dtype, kernel in (("bfloat16", "nvjet"), ("float32", "gemm_tf32")):
            inputs = f"{dtype}[4096,4096], {dtype}[4096,4096]"
            with program.at(line("/t.py", 7), operator("aten::mm", inputs)):
                program.launch(kernel)
    steps = steps_of(tmp_path, program.process(options={"ops": True}))
    assert steps["flops"] == 4 * 4096**3
    at_peak_ns = 2 * 4096**3 * (1 + 2) / BF16_PEAK * 1e9
    assert steps["mfu"] == pytest.approx(at_peak_ns / steps["median_ns"], rel=1e-3)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUFL_TEST_SEEDS", "6"))))
def test_a_loop_with_impossible_times_or_ids_still_gives_a_report(tmp_path, seed):
    program, draw = Program(seed), random.Random(seed)
    for _ in range(draw.randint(3, 8)):
        step(program)
    for _ in range(draw.choice([1, 4, 20])):
        row = draw.choice(program.tables[draw.choice(["kernels", "memcpys", "host_calls"])])
        value = draw.choice([0, 1, 7, 65535, 2**32, ORIGIN_NS, 2**62, 2**63 - 1])
        row[draw.choice(["start_ns", "end_ns", "correlation_id"])] = value
    if steps := steps_of(tmp_path, program.process()):
        assert 0 <= steps["idle_ns"] <= steps["median_ns"] <= steps["p95_ns"]
        assert 0 < steps["count"] <= steps["total"]
        assert steps["warm_up_ns"] >= 0


class Witness(Section):
    """Keeps what the steady pass gives it."""

    scope, seen = Scope.STEADY, None

    def __init__(self):
        self.pieces = self.rows = self.idle_ns = 0

    def add_process(self, context, process):
        self.pieces += sum(int(process.selected_mask(name).sum()) for name in WORK_TABLES)
        self.rows += len(process.rows["kernels"])

    def add_device(self, context, activity):
        self.idle_ns += activity.times.idle

    def findings(self, context, summary):
        Witness.seen = self, context
        return ()


@pytest.fixture
def witness(monkeypatch):
    monkeypatch.setattr(summarizing, "SECTIONS", [*summarizing.SECTIONS, Witness])
    return Witness


def test_a_sample_of_a_long_run_gives_the_totals_of_a_step(tmp_path, monkeypatch, witness):
    monkeypatch.setattr(summarizing, "_JUDGED_LAUNCHES", 3 * 32)
    program = Program()
    for _ in range(300):
        step(program)
    steps = steps_of(tmp_path, program.process())
    section, context = witness.seen
    assert (steps["count"], steps["sampled"], context.steps) == (299, 33, 33)
    assert section.rows < 3 * 50
    assert context.per_step(section.pieces) == 5
    assert context.per_step(section.idle_ns) == steps["idle_ns"]
    assert context.per_step(context.steps_ns) == steps["median_ns"]


def test_of_many_ranks_a_few_are_judged(tmp_path, witness):
    program = Program()
    for _ in range(5):
        step(program)
    steps = steps_of(tmp_path, *(program.process(rank=rank) for rank in range(16)))
    section, context = witness.seen
    assert (steps["count"], steps["sampled_processes"], context.steps) == (4, 8, 32)
    assert context.per_step(section.pieces) == 5
    stored = read_directories([tmp_path])
    stored.workers = 3
    assert summarizing.summarize(stored)["steps"] == steps


def test_the_loop_of_a_small_helper_is_not_the_jobs(tmp_path, witness):
    helper, main_process = Program(), Program()
    for _ in range(4):
        step(helper)
    main_process.launch(*(f"k{n}" for n in range(200)))
    assert steps_of(tmp_path, helper.process(), main_process.process()) is None
    section, context = witness.seen
    assert (section.pieces, context.steps) == (220, 0)


@pytest.mark.parametrize(
    ("name", "total", "launches"),
    [
        ("transformer", 5, 206),
        ("transformer-compiled", 5, 143),
        ("planted-launch_bound_healthy", 10, 100),
        ("planted-straggler", 25, 1),
    ],
)
def test_recordings_have_the_steps_of_their_programs(name, total, launches):
    steps = gpufl.open(RECORDED / name).summary()["steps"]
    assert (steps["total"], steps["launches"]) == (total, launches)
    assert steps["busy_ns"] + steps["idle_ns"] == steps["median_ns"]


def test_gpufls_own_sampling_set_up_is_named_in_the_warm_up():
    steps = gpufl.open(RECORDED / "planted-uncoalesced").summary()["steps"]
    assert steps["warm_up_causes"][0]["what"] == "gpufl's sampling set-up"


def test_a_recorded_steps_flops_are_those_of_its_operators():
    summary = gpufl.open(RECORDED / "finetune-ops").summary(steps=3)
    assert summary["steps"]["flops"] == summary["arithmetic"]["flops"]
    assert 0.1 < summary["steps"]["mfu"] < 0.25
