import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import Process
from support.timeline_rows import (
    ALL_REDUCE,
    T0,
    call,
    filtered,
    kernel,
    marked,
    span,
    stored,
    summary,
    windows,
)

from gpufl.model.names.families import is_communication

MS = 1_000_000
PARTS = ("compute_ns", "communication_ns", "copies_ns", "idle_ns")
INTERVALS = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 15)), max_size=6)


def moments(intervals):
    return {moment for start, length in intervals for moment in range(start, start + length)}


@settings(max_examples=40, deadline=None)
@given(INTERVALS, INTERVALS, INTERVALS, st.integers(0, 30), st.integers(1, 80))
def test_the_parts_are_those_of_counting_every_nanosecond(
    tmp_path_factory, compute, nccl, copies, start, length
):
    compute = [*compute, (0, 1), (start, 1)]
    capture = stored(
        tmp_path_factory.getbasetemp(),
        kernels=[kernel(at, at + n) for at, n in compute]
        + [kernel(at, at + n, ALL_REDUCE) for at, n in nccl],
        memcpys=[span(at, at + n, kind="HtoD") for at, n in copies],
    )
    computing, talking, copying = map(moments, (compute, nccl, copies))
    everything = set(range(max(computing | talking | copying) + 1))
    for selection in ({}, {"start_ns": start, "end_ns": start + length}):
        period = everything & moments([(start, length)]) if selection else everything
        (found,) = filtered(capture, **selection)["time"]
        assert [found[part] for part in PARTS] == [
            len(period & computing),
            len(period & talking - computing),
            len(period & copying - talking - computing),
            len(period - copying - talking - computing),
        ]
        assert (found["start_ns"], found["span_ns"]) == (T0 + min(period), len(period))
        assert found["communication_total_ns"] == len(period & talking)
        assert found["copies_total_ns"] == len(period & copying)


def test_each_process_and_device_is_counted_apart(tmp_path):
    first = Process(kernels=[kernel(0, 10), kernel(5, 25, device=1), kernel(30, 40)], rank=3)
    times = summary(tmp_path, first, Process(kernels=[kernel(10, 30)], rank=4))["time"]
    found = [(each["rank"], each["device"], each["compute_ns"], each["idle_ns"]) for each in times]
    assert found == [(3, 0, 20, 20), (3, 1, 20, 0), (4, 0, 20, 0)]


def test_time_between_recording_windows_is_not_idle(tmp_path):
    kernels = [kernel(10, 20), kernel(25, 30), kernel(9010, 9020)]
    (found,) = summary(tmp_path, kernels=kernels, **windows(0, 100, 9000, 9100))["time"]
    assert (found["span_ns"], found["idle_ns"]) == (30, 5)
    assert [gap["duration_ns"] for gap in found["gaps"]] == [5]


@pytest.mark.parametrize(
    ("passes", "call_ms", "selection", "idle_ms", "setup_ms"),
    [
        (("kernel", "pcsampling"), 300, {}, 9, 300),
        (("kernel", "pcsampling"), 300, {"end_ns": 103 * MS}, 2, 100),
        (("kernel", "pcsampling"), 300, {"start_ns": 305 * MS}, 5, None),
        (("kernel", "pcsampling"), 0, {}, 309, None),
        (("kernel",), 300, {}, 309, None),
    ],
)
def test_the_set_up_of_sampling_is_not_the_programs_idle_time(
    tmp_path, passes, call_ms, selection, idle_ms, setup_ms
):
    capture = stored(
        tmp_path,
        passes=passes,
        memsets=[span(0, MS, correlation_id=1)],
        kernels=[kernel(310 * MS, 311 * MS, launch=3)],
        host_calls=[
            call(0, 1, name="cudaMemset"),
            call(3 * MS, 2, length=call_ms * MS),  # captured into the graph
            call(306 * MS, 3, name="cudaGraphLaunch", length=2 * MS),
        ],
    )
    (found,) = filtered(capture, **selection)["time"]
    assert (found["idle_ns"], found["setup_ns"]) == (idle_ms * MS, setup_ms and setup_ms * MS)
    assert sum(gap["duration_ns"] for gap in found["gaps"]) == found["idle_ns"]
    assert sum(found[part] for part in PARTS) == found["span_ns"]


def test_unfinished_work_takes_no_time(tmp_path):
    report = summary(tmp_path, kernels=[kernel(0, 10), {"symbol": "stuck"}])
    assert report["time"][0]["span_ns"] == 10
    assert [each["median_ns"] for each in report["kernels"]] == [10, None]


def test_a_gap_names_its_neighbours_and_what_the_launching_thread_was_in(tmp_path):
    report = summary(
        tmp_path,
        kernels=[kernel(10, 100, "long", 1), kernel(20, 30, "hidden", 2), kernel(900, 910, "c", 5)],
        memcpys=[span(400, 410, kind="DtoH", correlation_id=4)],
        host_calls=[
            *(call(0, 1), call(2, 2), call(395, 4, name="cudaMemcpyAsync"), call(890, 5)),
            call(50, 3, name="cudaStreamSynchronize", length=300),
            call(0, 9, thread=2, name="cudaEventSynchronize", length=1000),
        ],
        ranges=[
            marked(0, 1000, "step", 1),
            marked(420, 880, "load", 2, parent_id=1),
            marked(100, 400, "logger", 3, thread=2),
        ],
    )
    (found,) = report["time"]
    assert [tuple(gap.values()) for gap in found["gaps"]] == [
        (T0 + 410, 490, "memcpy DtoH", "c", None, "load", None),
        (T0 + 100, 300, "long", "memcpy DtoH", "cudaStreamSynchronize", "step", None),
    ]
    assert found["launch_wait_ns"] == (396 - 100) + (891 - 410)
    assert [tuple(each.values()) for each in report["host_calls"][1:3]] == [
        ("cudaStreamSynchronize", "sync", 1, 300),
        ("cudaLaunchKernel", "launch", 3, 3),
    ]


def test_work_that_was_queued_in_time_is_no_wait_for_a_launch(tmp_path):
    kernels = [kernel(10, 20, launch=1), kernel(50, 60, launch=2)]
    (found,) = summary(tmp_path, kernels=kernels, host_calls=[call(0, 1), call(2, 2)])["time"]
    assert (found["idle_ns"], found["launch_wait_ns"]) == (30, 0)


def test_without_host_calls_the_wait_is_unknown(tmp_path):
    kernels = [kernel(10, 20), kernel(50, 60)]
    report = summary(tmp_path, kernels=kernels, options={"host_calls": False})
    assert (report["time"][0]["launch_wait_ns"], report["host_calls"]) == (None, None)


def test_without_the_kernel_pass_nothing_is_timed(tmp_path):
    samples = [{"symbol": "k", "stall": "wait", "samples": 500}]
    report = summary(tmp_path, passes=("pcsampling",), pc_samples=samples)
    assert {report[key] for key in ("time", "ranges", "graphs", "host_calls", "origin_ns")} == {
        None
    }


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (ALL_REDUCE, True),
        ("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclDevComm*, unsigned long)", True),
        ("ncclSymDevKernel_AllGather_ST(ncclSymDevArgs)", True),
        ("void pack_for_ncclKernel<float>(float*)", False),
    ],
)
def test_communication_is_nccls_kernels(name, expected):
    assert is_communication(name) == expected


def test_graphs_have_their_replays_and_nodes(tmp_path):
    def replay(start, launch, length):
        return [
            kernel(start, start + length, "a", launch, graph_id=7, graph_node_id=1),
            kernel(start, start + 10, "a", launch, graph_id=7, graph_node_id=2),
        ]

    capture = stored(
        tmp_path,
        kernels=[*replay(0, 1, 20), *replay(100, 2, 30), *replay(200, 3, 70), kernel(300, 999)],
        memsets=[span(135, 140, correlation_id=2, graph_id=7, graph_node_id=3)],
    )
    (graph,) = filtered(capture)["graphs"]
    assert (graph["graph_id"], graph["replays"], graph["total_ns"]) == (7, 3, 155)
    assert (graph["median_replay_ns"], graph["p95_replay_ns"]) == (40, 67)
    keys = ("node_id", "name", "count", "total_ns", "median_ns")
    assert [tuple(map(node.get, keys)) for node in graph["nodes"]] == [
        (1, "a", 3, 120, 30),
        (2, "a", 3, 30, 10),
        (3, "memset", 1, 5, 5),
    ]
    (graph,) = filtered(capture, start_ns=220)["graphs"]
    assert (graph["replays"], graph["total_ns"], graph["median_replay_ns"]) == (1, 50, 70)
    assert filtered(capture, start_ns=500)["graphs"] == []


def test_only_the_heaviest_of_very_many_graphs_are_listed(tmp_path):
    kernels = [
        kernel(0, n, launch=n, graph_id=n, graph_node_id=n, stream=n) for n in range(1, 1201)
    ]
    report = summary(tmp_path, kernels=kernels)
    assert [graph["graph_id"] for graph in report["graphs"]] == list(range(1200, 200, -1))
    assert report["graphs_left_out"] == 200
