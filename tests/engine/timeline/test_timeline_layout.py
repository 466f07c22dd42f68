import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import Process
from support.timeline_rows import span, stored

from gpufl.engine.selection import origin_ns, view_of
from gpufl.engine.timeline import layout as timeline
from gpufl.engine.timeline.events import read_events
from gpufl.engine.timeline.layout import IntervalRows


def layers_of(folder, *processes):
    capture = stored(folder, *processes)
    return timeline.lay_out(read_events(view_of(capture), clipped=()), origin_ns(capture))


def rows_by_event(layer):
    blocks, _ = layer.rows.merge(10**6)
    return dict(zip(layer.events[blocks.longest].tolist(), blocks.row.tolist(), strict=True))


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 400), st.integers(0, 30)), min_size=1),
    st.integers(3, 40),
)
def test_blocks_fit_the_budget_and_keep_every_count_and_busy_nanosecond(intervals, most):
    row, start, length = np.array(sorted(intervals)).T
    blocks, block_of = IntervalRows(row, start, start + length).merge(most)
    assert len(blocks.row) <= most
    assert blocks.count.tolist() == np.bincount(block_of).tolist()
    end = blocks.start_ns + blocks.duration_ns
    assert ((end[:-1] <= blocks.start_ns[1:]) | (np.diff(blocks.row) > 0)).all()
    for block in range(len(blocks.row)):
        own = np.flatnonzero(block_of == block)
        covered = {ns for each in own for ns in range(start[each], start[each] + length[each])}
        assert blocks.busy_ns[block] == len(covered)
        assert set(row[own]) == {blocks.row[block]}
        assert blocks.longest[block] in own[length[own] == length[own].max()]


def test_a_long_interval_stays_itself_among_merged_ones():
    start = np.array([*range(0, 1000, 10), 1000, *range(6000, 7000, 10)])
    blocks, _ = IntervalRows(0 * start, start, np.where(start == 1000, 6000, start + 5)).merge(10)
    assert (1000, 5000, 1) in zip(blocks.start_ns, blocks.duration_ns, blocks.count, strict=True)
    assert 5 < blocks.resolution_ns <= 5000


def test_kernels_that_overlap_on_a_stream_get_rows_of_their_own(tmp_path):
    kernels = [
        span(0, 10),
        span(5, 15),
        span(20, 30),
        {**span(0, 10), "stream": 9},
        {"start_ns": 0},
    ]
    work = layers_of(tmp_path, Process(kernels=kernels))["work"]
    assert [(track.ids, track.rows) for track in work.tracks] == [([0], 2), ([9], 1)]
    assert rows_by_event(work) == {0: 0, 1: 1, 2: 0, 3: 2}


def test_a_range_lies_under_one_that_began_at_the_same_time_and_holds_it(tmp_path):
    ranges = layers_of(tmp_path, Process(ranges=[span(0, 2), span(0, 5), span(0, 9)]))["ranges"]
    assert rows_by_event(ranges) == {2: 0, 1: 1, 0: 2}


def test_the_least_used_of_many_streams_share_a_track(tmp_path):
    kernels = [{**span(n, n + 1), "stream": min(n, 500)} for n in range(510)]
    tracks = layers_of(tmp_path, Process(kernels=kernels))["work"].tracks
    assert len(tracks) == 32
    assert [500] in [track.ids for track in tracks]
    assert sorted(stream for track in tracks for stream in track.ids) == list(range(501))


def test_overlaps_past_the_last_row_are_merged_and_counted(tmp_path):
    work = layers_of(tmp_path, Process(kernels=[span(n, 1000) for n in range(100)]))["work"]
    assert (work.tracks[0].rows, work.crowded) == (24, 76)
    assert work.rows.merge(1000)[0].count.tolist() == [1] * 23 + [77]


def test_devices_past_the_last_track_are_counted(tmp_path):
    kernels = [{**span(0, 1), "device": n} for n in range(timeline.MOST_TRACKS + 5)]
    work = layers_of(tmp_path, Process(kernels=kernels))["work"]
    assert (len(work.tracks), work.left_out) == (timeline.MOST_TRACKS, 5)


@pytest.mark.parametrize("times", [span(9, 1), {"start_ns": 0, "end_ns": 0}])
def test_work_without_usable_times_is_left_out(tmp_path, times):
    assert not layers_of(tmp_path, Process(kernels=[times]))["work"].tracks
