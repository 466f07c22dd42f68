import random

import pytest
from support.made_up import Process
from support.timeline_rows import ALL_REDUCE, filtered, kernel, stored, summary, windows

STEP, TRANSFER = 1_000_000, 50_000


def rank(number, lateness, clock=0, steps=range(20), name=ALL_REDUCE, **more):
    """It arrives `lateness` after the earliest could. The latest is 300 us late."""
    kernels = []
    for step in steps:
        end = clock + (step + 1) * STEP + random.Random(step).randrange(200_000)
        kernels.append(kernel(end - TRANSFER - 300_000 + lateness, end, name, step + 1))
    return Process(kernels=kernels[::-1], rank=number, **more)


@pytest.mark.parametrize("clock", [0, 7_300_000, -(10**12)])
def test_the_straggler_and_the_waits_do_not_depend_on_the_clocks(tmp_path, clock):
    ranks = rank(0, 0), rank(1, 100_000), rank(2, 300_000, clock, host="b")
    found = summary(tmp_path, *ranks)["collectives"]
    assert [each.pop("own_ns") for each in found["ranks"]] == [7_000_000, 5_000_000, 1_000_000]
    steady = found.pop("steady")
    assert (steady["steps"], steady["matched"], steady["straggler"]) == (19, 19, 2)
    assert found == {
        "matched": 20,
        "ranks": [
            {"rank": 0, "total_ns": 7_000_000, "waited_ns": 6_000_000, "last_to_arrive": 0},
            {"rank": 1, "total_ns": 5_000_000, "waited_ns": 4_000_000, "last_to_arrive": 0},
            {"rank": 2, "total_ns": 1_000_000, "waited_ns": 0, "last_to_arrive": 20},
        ],
        "straggler": 2,
        "clock_offset_ns": abs(clock),
        "clock_error_ns": 0,
    }


def test_a_collective_that_was_launched_early_arrives_when_the_kernel_before_it_ends(tmp_path):
    late = rank(1, -100_000)
    spans = [(each["start_ns"] - 1, each["end_ns"] - TRANSFER) for each in late.kernels]
    late.kernels += [{"symbol": "gemm", "start_ns": start, "end_ns": end} for start, end in spans]
    found = summary(tmp_path, rank(0, 0), late)["collectives"]
    assert found["straggler"] == 1
    assert [(each["total_ns"], each["own_ns"], each["waited_ns"]) for each in found["ranks"]] == [
        (7_000_000, 7_000_000, 6_000_000),
        (9_000_000, 1_000_000, 0),
    ]


def test_ranks_that_arrive_together_have_no_straggler_and_one_host_no_offset(tmp_path):
    found = summary(tmp_path, rank(0, 299_000), rank(1, 300_000))["collectives"]
    assert (found["matched"], found["straggler"], found["clock_offset_ns"]) == (20, None, None)


def test_a_rank_that_ended_early_is_matched_as_far_as_it_got(tmp_path):
    short = rank(1, 300_000, steps=range(12))
    short.kernels.append({"symbol": ALL_REDUCE, "correlation_id": 13})
    found = summary(tmp_path, rank(0, 0), short)["collectives"]
    assert (found["matched"], found["straggler"]) == (12, 1)


def test_ranks_whose_windows_opened_at_different_collectives_are_aligned(tmp_path):
    first = rank(0, 0, steps=range(3, 40), **windows(0, 10**9))
    second = rank(1, 300_000, 5000, range(38), host="b", **windows(0, 10**9))
    third = rank(2, 0, steps=range(5, 42), **windows(0, 10**9))
    found = summary(tmp_path, first, second, third)["collectives"]
    assert (found["matched"], found["clock_offset_ns"], found["straggler"]) == (33, 5000, 1)


def test_sends_and_broadcasts_say_nothing_of_who_is_late(tmp_path):
    for name in ("ncclDevKernel_SendRecv(Args)", "ncclDevKernel_Broadcast_RING_LL(Args)"):
        ranks = rank(0, 0, name=name), rank(1, 300_000, name=name)
        assert summary(tmp_path, *ranks)["collectives"] is None


def test_ranks_with_no_collective_in_common_match_none(tmp_path):
    other = rank(1, 0, name="ncclDevKernel_ReduceScatter_Sum_f32_RING_LL(Args)", host="b")
    found = summary(tmp_path, rank(0, 0), other)["collectives"]
    assert (found["matched"], found["straggler"], found["clock_offset_ns"]) == (0, None, None)


def test_a_time_filter_pairs_the_same_collectives_despite_the_clocks(tmp_path):
    capture = stored(tmp_path, rank(0, 0), rank(1, 300_000, 3 * STEP, host="b"))
    found = filtered(capture, start_ns=15 * STEP)["collectives"]
    assert 0 < found["matched"] < 20
    assert (found["clock_offset_ns"], found["clock_error_ns"]) == (3 * STEP, 0)
