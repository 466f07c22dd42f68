import numpy as np
import pytest
from support.made_up import Process, write_job
from support.made_up_stacks import installed, line, module
from support.made_up_work import COPY, DGEMM, GEMM, MUL, US, repeating

import gpufl
from gpufl.model.finding import Finding, ranked
from gpufl.reporters.first_screen import changes_heading

TRAIN = "/app/train.py"
MODEL = [line(TRAIN, 30), module("Net", "Net"), installed("timm/net.py", 7)]
OWN = [([line(TRAIN, 9)], "matmul_kernel", 900), ([line(TRAIN, 10)], MUL, 100)]


def test_a_kernel_of_the_users_that_dominates_is_named_with_the_next_step(judge):
    found = judge(*OWN)["dominant_work"]
    assert (found["title"], found["kernel"]) == (
        "matmul_kernel takes 90% of the step",
        "matmul_kernel",
    )
    assert (found["saves_ns"], found["call_site"]["line"]) == (900 * US, 9)
    assert "pcsampling" in found["advice"]


def test_declared_flops_give_its_rate_and_what_must_remain(tmp_path):
    process = repeating(OWN)
    process.ranges = [
        {"name": "mm", "range_id": at, "flops": 9 * 10**10}
        | {"start_ns": call["start_ns"] - 1, "end_ns": call["end_ns"] + 1}
        for at, call in enumerate(process.host_calls[::2], 1)
    ]
    [found] = gpufl.open(write_job(tmp_path, process)).summary()["findings"]
    assert "100.0 TFLOP/s" in found["evidence"]
    assert found["saves_ns"] == pytest.approx(900 * US - 9e10 / (4096 * 132 * 1.98), abs=1)


def test_a_line_that_dominates_with_several_kernels_is_named(judge):
    sorts = [([line(TRAIN, 40)], f"void at::native::sort_{at}()", 200) for at in range(3)]
    found = judge((MODEL, GEMM, 1000), *sorts)["dominant_work"]
    assert (found["saves_ns"], found["kernel"], found["call_site"]["line"]) == (600 * US, None, 40)


def test_a_healthy_model_is_mentioned_without_a_saving(judge):
    [(kind, found)] = judge((MODEL, GEMM, 900), (MODEL, MUL, 100)).items()
    assert (kind, found["saves_ns"], found["call_site"]["line"]) == ("main_work", None, 30)


def test_a_known_slip_comes_before_a_somewhat_larger_unknown(judge):
    found = judge(*OWN, ([line(TRAIN, 20)], COPY, 300))
    assert list(found) == ["layout_copies", "dominant_work"]


def test_it_gives_way_to_a_rule_about_the_same_kernel():
    mention = Finding("dominant_work", "", "", "", 0.9, kernel="k", saves_ns=9, is_fallback=True)
    for kernel, expected in (("k", 1), ("other", 2)):
        defect = Finding("small_grid", "", "", "", 0.5, kernel=kernel, saves_ns=5)
        assert len(ranked([mention, defect])) == expected


def test_a_long_run_without_steps_is_judged_by_stretches_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr("gpufl.sections.work.sample._MOST_KERNELS", 600)
    numbers = np.arange(1500)
    is_wide, start = numbers >= 1200, 1000 + numbers * 10 * US
    symbols = [f"{DGEMM if is_wide[at] else GEMM}_{at // 5}" for at in numbers]
    kernels = {"symbol": symbols, "start_ns": start, "end_ns": start + 10 * US}
    summary = gpufl.open(write_job(tmp_path, Process(kernels=kernels))).summary()
    assert summary["steps"] is None
    [found] = summary["findings"]
    assert found["saves_ns"] == pytest.approx(is_wide.sum() * 10 * US, rel=0.02)


def test_the_heading_explains_an_order_that_is_not_by_saving(judge):
    found = list(judge(*OWN, ([line(TRAIN, 20)], COPY, 300)).values())
    assert changes_heading(found) == "What to change, likely mistakes first"
    assert changes_heading(found[::-1]) == "What to change"
