from collections import Counter

import numpy as np
import pytest

from gpufl.model.arrays import group, rows_in, search_sorted, sum_by


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("edges", [0, 5, 500])
def test_a_sorted_search_equals_numpys(side, edges):
    draw = np.random.default_rng(0)
    edges, points = np.sort(draw.integers(0, 50, edges)), draw.integers(5, 45, 200)
    for each in (points, np.sort(points)):
        expected = np.searchsorted(edges, each, side)
        assert search_sorted(edges, each, side).tolist() == expected.tolist()


@pytest.mark.parametrize("rows", [0, 1, 500])
@pytest.mark.parametrize(
    "choices",
    [
        [np.array([7])],
        [np.array([-128, 0, 127], np.int8), np.array([False, True])],
        [np.array([3, 10**6, 2**40]), np.array([5]), np.arange(40, dtype=np.uint16)],
        [np.array([-(2**63), 0, 2**63 - 1]), np.array([1, 2**63, 2**64 - 1], np.uint64)],
        [np.random.default_rng(1).integers(0, 2**60, 400)],
    ],
    ids=["constant", "narrow", "sparse", "too wide to fold", "colliding hashes"],
)
def test_groups_are_numbered_in_order_of_first_appearance(choices, rows):
    draw = np.random.default_rng(0)
    keys = [draw.choice(each, rows) for each in choices]
    combinations = list(zip(*(key.tolist() for key in keys), strict=True))
    distinct = list(dict.fromkeys(combinations))
    numbers, first = group(*keys)
    assert numbers.tolist() == [distinct.index(each) for each in combinations]
    assert first.tolist() == [combinations.index(each) for each in distinct]


@pytest.mark.parametrize("run_length", [0, 1, 7])
def test_sums_by_key_are_exact_whether_or_not_the_rows_come_in_runs(run_length):
    draw = np.random.default_rng(0)
    keys = {name: np.repeat(draw.choice([3, 2**60], 50), run_length) for name in "ab"}
    columns = {**keys, "amount": draw.integers(2**52, 2**53, 50 * run_length)}
    expected = Counter()
    for a, b, amount in rows_in(columns):
        expected[a, b] += amount
    summed = rows_in(sum_by(columns, ["a", "b"], ["amount"]))
    assert list(summed) == [(*key, amount) for key, amount in expected.items()]
