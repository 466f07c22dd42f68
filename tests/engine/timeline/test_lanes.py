from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufl.engine.timeline.lanes import Lanes, NestedLanes, assign_lanes

EPOCH = 1_800_000_000_000_000_000


def lanes_of(*intervals):
    start, end = (np.array([each[side] for each in intervals], np.int64) for side in (0, 1))
    return assign_lanes(start + EPOCH, end + EPOCH).tolist()


def test_work_that_only_touches_shares_a_lane():
    assert lanes_of((20, 30), (0, 10), (10, 20)) == [0, 0, 0]
    assert lanes_of() == []


def test_a_chain_of_overlaps_takes_two_lanes_and_then_returns_to_the_first():
    assert lanes_of((0, 11), (10, 21), (20, 31), (30, 41), (50, 60)) == [0, 1, 0, 1, 0]


def test_an_interval_without_length_is_not_hidden():
    assert lanes_of((0, 10), (5, 5), (5, 4)) == [0, 1, 2]


def in_turns(lanes, step, *columns):
    """Assigns the lanes of so many intervals at a time."""
    turns = ([each[at : at + step] for each in columns] for at in range(0, len(columns[0]), step))
    return np.concatenate([np.empty(0, int), *(lanes.assign(*each) for each in turns)])


INTERVALS = st.lists(
    st.tuples(st.integers(0, 40), st.integers(1, 15), st.integers(0, 1)), max_size=30
)


@settings(deadline=None)
@given(INTERVALS, st.integers(1, 30))
def test_no_lane_has_an_overlap_and_no_lane_is_spare(intervals, step):
    start, length, group = np.array(sorted(intervals), int).reshape(-1, 3).T
    end = start + length
    lanes = in_turns(Lanes(), step, start, end, group)
    for a, b in combinations(range(len(lanes)), 2):
        if (group[a], lanes[a]) == (group[b], lanes[b]):
            assert end[a] <= start[b] or end[b] <= start[a]
    for member in (group == each for each in set(group)):
        deepest = max((member & (start <= at) & (at < end)).sum() for at in start)
        assert set(lanes[member]) == set(range(deepest))
        assert lanes[member].tolist() == assign_lanes(start[member], end[member]).tolist()


def test_an_interval_that_overlaps_none_returns_to_the_first_lane_in_a_later_turn():
    start, end = np.array([(0, 11), (10, 21), (20, 25), (30, 40), (35, 36)]).T
    assert in_turns(Lanes(), 2, start, end, np.zeros(5, int)).tolist() == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("step", [1, 3, 8])
def test_nested_intervals_share_a_lane_and_one_that_crosses_leaves_it(step):
    intervals = [(0, 50), (0, 20), (0, 9), (3, 9), (20, 50), (40, 60), (45, 70), (50, 55)]
    start, end = np.array(intervals).T
    group = np.array([0, 0, 1, 1, 0, 0, 0, 0])
    assert in_turns(NestedLanes(), step, start, end, group).tolist() == [0, 0, 0, 0, 0, 1, 2, 0]
