"""On captures from an H100. `steady-slower` has 10% more work in one kernel."""

from itertools import permutations, product

import pytest
from support.machine import ROOT

RECORDED = ROOT / "tests" / "recorded"
SAME = [RECORDED / f"steady-{number}" for number in (1, 2, 3)]
SLOWER = [RECORDED / f"steady-slower-{number}" for number in (1, 2)]
POLYNOMIAL = "polynomial(float*, int)"


@pytest.mark.parametrize(
    ("before", "after"), [*permutations(SAME, 2), SLOWER, (SAME[:2], SAME[2:])]
)
def test_reruns_differ_in_nothing(diff, before, after):
    result = diff(before, after, "--fail-above", 0)
    assert (result.status, set(result.statuses.values())) == (0, {"same"})
    assert result.json["total"]["instructions"]["percent"] == 0
    assert not any(kernel["stalls"] for kernel in result.kernels.values())


@pytest.mark.parametrize(("before", "after"), [*product(SAME[:2], SLOWER), (SAME, SLOWER)])
def test_the_planted_slowdown_fails_and_nothing_else(diff, before, after):
    result = diff.gate(before, after)
    assert (result.status, result.regressions) == (
        1,
        {(POLYNOMIAL, "launch"), (POLYNOMIAL, "kernel")},
    )
    for change in ("time_per_launch", "instructions_per_launch"):
        assert result.kernels[POLYNOMIAL][change]["percent"] == pytest.approx(10, abs=1)


def test_a_long_launch_in_every_step_counts_in_full(diff):
    result = diff(RECORDED / "transformer", RECORDED / "transformer-nvtx", "--range", "^step$")
    top = max(result.kernels.values(), key=lambda kernel: kernel["measured_ns"]["before"])
    for side in ("before", "after"):
        assert top["time"][side] == pytest.approx(top["measured_ns"][side], rel=0.005)
    assert "outliers" not in result.warnings


@pytest.mark.parametrize(
    "shown",
    [
        "multi_tensor_apply_kernel<LerpFunctor",
        "multi_tensor_apply_kernel<LerpFunctor, float>",
        "multi_te...<LerpFunctor, float>",
    ],
)
def test_kernels_are_chosen_by_the_names_that_are_shown(diff, shown):
    sides = [RECORDED / "transformer"] * 2
    (name,) = diff(*sides, "--kernel", shown).kernels
    assert "LerpFunctor" in name
    assert {*diff(*sides).kernels} - {*diff(*sides, "--skip-kernel", shown).kernels} == {name}


def test_compiling_a_model_replaces_kernels_and_lowers_the_total(diff):
    eager, compiled = RECORDED / "transformer", RECORDED / "transformer-compiled"
    result = diff.gate(eager, compiled, "--scope", "total")
    assert result.status == 0
    assert {status for name, status in result.statuses.items() if name.startswith("triton_")} == {
        "new"
    }
    assert diff.gate(compiled, eager, "--scope", "total").regressions == {(None, "total")}
