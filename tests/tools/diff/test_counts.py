import pytest
from support.diffing import counted, sampled, timed

BY_COUNT = ("--gate-on", "instructions")
BOUNDED = {"options": {"launch_count": 1}}


def test_instructions_can_fail_where_time_passes(diff):
    before, after = (
        (timed({"k": [100] * 10}), counted({"k": (10, 10, n)}, run=1)) for n in (1000, 1100)
    )
    assert diff.gate(before, after).status == 0
    result = diff.gate(before, after, *BY_COUNT)
    assert result.regressions == {("k", "launch"), ("k", "kernel"), (None, "total")}
    assert result.kernels["k"]["instructions_per_launch"]["after"] == 110
    assert "k changed 1,000 1,100 +10.0% +10.0%" in " ".join(
        diff(before, after, form="text").out.split()
    )


@pytest.mark.parametrize(("after", "limit", "status"), [(1000, 0, 0), (1001, 0, 1), (1100, 10, 0)])
def test_counts_are_exact_and_the_limit_itself_passes(diff, after, limit, status):
    sides = counted({"k": (10, 10, 1000)}), counted({"k": (10, 10, after)})
    assert diff(*sides, "--fail-above", limit, *BY_COUNT).status == status


def test_counts_that_vary_between_reruns_are_noise(diff):
    before, after = (
        [counted({"k": (1, 1, n)}) for n in side] for side in ((900, 1100), (1000, 1200))
    )
    assert diff.gate(before, after, *BY_COUNT).status == 0


def test_counts_are_per_counted_launch(diff):
    result = diff.gate(
        counted({"k": (10, 10, 1000)}), counted({"k": (10, 1, 100)}, **BOUNDED), *BY_COUNT
    )
    assert (result.status, result.kernels["k"]["instructions"]["percent"]) == (0, 0)
    assert "scaled up" in result.warnings


def test_more_launches_fail_even_if_one_of_each_was_counted(diff):
    before, after = (counted({"k": (n, 1, 100)}, **BOUNDED) for n in (10, 12))
    assert ("k", "kernel") in diff.gate(before, after, *BY_COUNT).regressions


def test_an_unknown_number_of_launches_divides_nothing(diff):
    result = diff.gate(counted({"k": (10, 10, 1000)}), counted({"k": (10, None, 2000)}), *BY_COUNT)
    assert result.kernels["k"]["instructions_per_launch"] is None
    assert result.regressions == {("k", "kernel"), (None, "total")}


def test_a_kernel_counted_on_one_side_is_left_out_and_named(diff):
    before = counted({"k": (1, 1, 100), "j": (1, 0, 0)}, **BOUNDED)
    result = diff.gate(before, counted({"k": (1, 1, 100), "j": (1, 1, 900)}), *BY_COUNT)
    assert (result.status, result.kernels["j"]["instructions"]) == (0, None)
    assert "left out of the totals: j" in result.warnings


def test_counts_alone_show_new_and_gone_kernels(diff):
    before, after = ({"k": (1, 1, 100), name: (1, 1, n)} for name, n in (("a", 100), ("b", 200)))
    result = diff.gate(counted(before), counted(after), *BY_COUNT)
    assert result.statuses == {"k": None, "a": "gone", "b": "new"}
    assert result.regressions == {(None, "total")}


def test_stalls_that_moved_are_listed(diff):
    sides = (
        sampled(wait=6000, barrier=3000, drain=1000),
        sampled(wait=3000, barrier=5900, drain=1100),
    )
    assert diff(*sides).kernels["k"]["stalls"] == [
        {"stall": "wait", "before": 0.6, "after": 0.3},
        {"stall": "barrier", "before": 0.3, "after": 0.59},
    ]
    assert "wait 60% -> 30%, barrier 30% -> 59%" in diff(*sides, form="text").out


def test_stalls_need_enough_samples(diff):
    assert diff(sampled(wait=99), sampled(barrier=5000)).kernels["k"]["stalls"] is None
    by_chance = diff(sampled(wait=50, barrier=50), sampled(wait=60, barrier=40))
    assert by_chance.kernels["k"]["stalls"] == []


def test_stalls_that_vary_between_reruns_have_not_moved(diff):
    before, after = (
        [sampled(wait=n, barrier=10_000 - n) for n in side] for side in ((2000, 6000), (3000, 7000))
    )
    assert diff(before, after).kernels["k"]["stalls"] == []
