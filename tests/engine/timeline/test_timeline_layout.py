import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import Process
from support.timeline_rows import span, stored

from gpufl.engine.selection import view_of
from gpufl.engine.timeline.lanes import assign_lanes
from gpufl.engine.timeline.layout import lay_out, table_of
from gpufl.engine.timeline.slices import Names, Row, SliceMerger
from gpufl.engine.timeline.tracks import MOST_TRACKS
from gpufl.model import blocks


def layers_of(folder, *processes):
    return lay_out(view_of(stored(folder, *processes)), 10**6)


def rows_by_event(layer):
    slices, _ = layer.slices(10**6)
    rows = np.unique(slices.row, return_inverse=True)[1].tolist()
    return {table_of(event)[1]: row for event, row in zip(slices.event.tolist(), rows, strict=True)}


def merged(row, start, end, most, at_a_time):
    """Return the slices, their resolution, and the slice of each interval, which is its event."""
    merger, rows, events = SliceMerger(most), {}, np.arange(len(row))
    for at in np.split(events, events[at_a_time::at_a_time]):
        for number in np.unique(row[at]).tolist():
            own = at[row[at] == number]
            slices = rows.setdefault(number, Row(number)).extend(start[own], end[own], own)
            merger.add(slices, Names(own, slices.place))
    slices, names, least_ns = merger.finish()
    slices = slices.merged(slices.apart_at(resolution_ns := slices.finest_for(most, least_ns)))
    return slices, resolution_ns, slices.holding(names.place[np.argsort(names.name)])


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 30), st.integers(0, 2)), min_size=1),
    st.integers(3, 40),
    st.integers(1, 9),
)
def test_slices_fit_the_budget_and_keep_every_count_and_busy_nanosecond(intervals, most, at_a_time):
    start, length, row = np.array(sorted(intervals)).T
    slices, resolution_ns, slice_of = merged(row, start, start + length, most, at_a_time)
    at_once = merged(row, start, start + length, most, len(row))
    np.testing.assert_equal((vars(slices), resolution_ns), (vars(at_once[0]), at_once[1]))
    assert len(slices) <= most
    assert slices.count.tolist() == np.bincount(slice_of).tolist()
    assert ((slices.end_ns[:-1] <= slices.start_ns[1:]) | (np.diff(slices.row) > 0)).all()
    for at in range(len(slices)):
        own = np.flatnonzero(slice_of == at)
        covered = {ns for each in own for ns in range(start[each], start[each] + length[each])}
        assert slices.busy_ns[at] == len(covered)
        assert set(row[own]) == {slices.row[at]}
        assert slices.event[at] in own[length[own] == length[own].max()]


def test_a_long_interval_stays_itself_among_merged_ones():
    start = np.array([*range(0, 1000, 10), 1000, *range(6000, 7000, 10)])
    end = np.where(start == 1000, 6000, start + 5)
    slices, resolution_ns, _ = merged(0 * start, start, end, 10, 7)
    assert (1000, 6000, 1) in zip(slices.start_ns, slices.end_ns, slices.count, strict=True)
    assert 5 < resolution_ns <= 5000


def test_what_is_held_does_not_grow_with_the_intervals():
    merger, row, start = SliceMerger(100), Row(0), np.arange(1000) * 10
    for turn in range(100):
        own = start + turn * 10_000
        merger.add(row.extend(own, own + 5, own), Names.first_of([]))
        assert len(merger.finish()[0]) <= 300


@pytest.mark.parametrize("block_rows", [1, 7, 64])
def test_lanes_go_on_across_blocks(tmp_path, monkeypatch, block_rows):
    draw = np.random.default_rng(block_rows)
    start = np.sort(draw.integers(0, 1000, 300))
    end = start + draw.choice([0, 2, 5, 40], 300, p=[0.1, 0.4, 0.4, 0.1])
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    work = layers_of(tmp_path, Process(kernels=list(map(span, start.tolist(), end.tolist()))))[
        "work"
    ]
    assert rows_by_event(work) == dict(enumerate(assign_lanes(start, end).tolist()))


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
    assert work.slices(1000)[0].count.tolist() == [1] * 23 + [77]


def test_devices_past_the_last_track_are_counted(tmp_path):
    kernels = [{**span(0, 1), "device": n} for n in range(MOST_TRACKS + 5)]
    work = layers_of(tmp_path, Process(kernels=kernels))["work"]
    assert (len(work.tracks), work.left_out) == (MOST_TRACKS, 5)


@pytest.mark.parametrize("times", [span(9, 1), {"start_ns": 0, "end_ns": 0}])
def test_work_without_usable_times_is_left_out(tmp_path, times):
    assert not layers_of(tmp_path, Process(kernels=[times]))["work"].tracks
