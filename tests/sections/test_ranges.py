import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import Process
from support.timeline_rows import T0, call, filtered, kernel, marked, span, stored, summary, windows

from gpufl.engine.selection import view_of


def tree(report, *keys):
    return {"/".join(each["path"]): tuple(each[key] for key in keys) for each in report["ranges"]}


def test_a_range_owns_what_was_launched_in_it_and_not_what_ran_in_it(tmp_path):
    report = summary(
        tmp_path,
        ranges=[marked(0, 10, "launches", 1), marked(100, 300, "waits", 2)],
        host_calls=[call(5, 1), call(6, 2, name="cudaMemsetAsync"), call(10, 3)],
        kernels=[kernel(100, 200, launch=1), kernel(210, 250, launch=3)],
        memsets=[span(200, 207, correlation_id=2)],
    )
    assert tree(report, "gpu_ns", "launches", "host_ns") == {
        "launches": (107, 1, 10),
        "waits": (0, 0, 200),
    }
    assert report["outside_ranges"]["gpu_ns"] == 40


RANGES = st.lists(
    st.tuples(
        st.integers(0, 30),
        st.integers(0, 20),
        st.sampled_from("abc"),
        st.integers(1, 2),
        st.booleans(),
        st.integers(0, 8),
    ),
    min_size=1,
    max_size=8,
)
LAUNCHES = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 3)), min_size=1, max_size=12)


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(RANGES, LAUNCHES), min_size=1, max_size=2))
def test_ownership_is_that_of_checking_every_pair(tmp_path_factory, programs):
    processes, owned, everything = [], {}, set()
    for ranges, launches in programs:
        # Each kernel's length is a bit of its own, so a sum says which were counted.
        bits = [1 << (len(everything) + at) for at in range(len(launches))]
        everything |= set(bits)
        rows, paths = [], {0: ()}
        for number, (start, length, name, thread, shared, parent) in enumerate(ranges, 1):
            parent %= number
            fields = {"parent_id": parent, "all_threads": shared}
            rows.append(marked(start, start + length, name, number, thread, **fields))
            path = paths[number] = (*paths[parent], name)
            for depth in range(len(path)):
                owned.setdefault("/".join(path[: depth + 1]), set()).update(
                    bit
                    for bit, (at, by) in zip(bits, launches, strict=True)
                    if start <= at < start + length and (shared or by == thread)
                )
        calls = [call(at, number, by) for number, (at, by) in enumerate(launches, 1)]
        kernels = [kernel(50, 50 + bit, launch=number) for number, bit in enumerate(bits, 1)]
        processes.append(Process(ranges=rows[::-1], host_calls=calls, kernels=kernels[::-1]))
    capture = stored(tmp_path_factory.getbasetemp(), *processes)
    report = filtered(capture)
    expected = {path: (sum(bits), len(bits)) for path, bits in owned.items()}
    assert tree(report, "gpu_ns", "launches") == expected
    assert report["outside_ranges"]["gpu_ns"] == sum(everything.difference(*owned.values()))
    if under_a := set().union(*(bits for path, bits in owned.items() if path.endswith("a"))):
        chosen = filtered(capture, range="a")
        assert chosen["kernels"][0]["total_ns"] == sum(under_a)
        assert tree(chosen, "gpu_ns")["a"] == (sum(under_a),)


def test_the_tree_is_depth_first_with_the_heaviest_sibling_first(tmp_path):
    report = summary(
        tmp_path,
        ranges=[
            marked(0, 30, "step", 1),
            marked(0, 10, "light", 2, parent_id=1),
            marked(10, 20, "heavy", 3, parent_id=1),
            marked(11, 19, "inner", 4, parent_id=3),
            marked(40, 50, "orphan", 5, parent_id=99),
        ],
        host_calls=[call(5, 1), call(15, 2)],
        kernels=[kernel(60, 61, launch=1), kernel(70, 90, launch=2)],
    )
    assert list(tree(report)) == ["step", "step/heavy", "step/heavy/inner", "step/light", "orphan"]


def test_work_of_another_thread_is_outside_and_the_innermost_range_is_named(tmp_path):
    report = summary(
        tmp_path,
        ranges=[marked(0, 100, "step", 1), marked(50, 90, "backward", 2, parent_id=1)],
        host_calls=[call(5, 1), call(60, 2, thread=2), call(200, 3, thread=2)],
        kernels=[
            *(kernel(300, 301, launch=1), kernel(310, 330, launch=2)),
            *(kernel(400, 700, launch=3), kernel(1000, 5000, launch=4)),
        ],
    )
    assert report["outside_ranges"] == {
        "gpu_ns": 4320,
        "own_ns": 4320,
        "launches": 3,
        "no_call_ns": 4000,
        "other_thread_ns": 20,
        "other_thread_range": "backward",
    }


def test_without_host_calls_ranges_have_host_time_only(tmp_path):
    report = summary(
        tmp_path,
        ranges=[marked(0, 100, "step", 1)],
        kernels=[kernel(10, 20)],
        options={"host_calls": False},
    )
    assert tree(report, "host_ns", "gpu_ns", "launches") == {"step": (100, None, None)}
    assert report["outside_ranges"] is None


def test_a_range_that_spans_windows_counts_once(tmp_path):
    fields = {"cut": 1, "flops": 2**62}
    ranges = [marked(0, 10, "a", 1, **fields), marked(50, 60, "a", 1, **fields)]
    ranges += [marked(62, 63, "a", number, flops=2**62) for number in (2, 3)]
    report = summary(tmp_path, ranges=ranges, kernels=[kernel(1, 2)], **windows(0, 10, 50, 70))
    assert tree(report, "count", "host_ns", "flops", "bytes") == {"a": (3, 22, 3 * 2**62, None)}


def test_100_000_names_give_a_bounded_report_of_the_heaviest(tmp_path):
    number = np.arange(1, 100_001)
    start, ends = T0 + 10 * number, T0 + np.cumsum(number)
    names = [str(each).translate(str.maketrans("0123456789", "abcdefghij")) for each in number]
    report = summary(
        tmp_path,
        ranges={"name": names, "start_ns": start, "end_ns": start + 5, "range_id": number},
        host_calls={
            "name": "cuLaunchKernel",
            "start_ns": start,
            "end_ns": start + 1,
            "correlation_id": number,
        },
        kernels={"start_ns": ends - number, "end_ns": ends, "correlation_id": number},
    )
    assert report["ranges"][0]["path"] == ["baaaaa"]
    assert (len(report["ranges"]), report["ranges_left_out"]) == (1000, 99_000)
    assert len(json.dumps(report)) < 300_000


def test_deep_recursion_and_cycles_are_cut_off_and_counted(tmp_path):
    ranges = [marked(n, 9000 - n, "f", n, parent_id=n - 1) for n in range(1, 2001)]
    ranges += [marked(0, 1, "x", 5001, parent_id=5002), marked(0, 1, "y", 5002, parent_id=5001)]
    work = {"host_calls": [call(4000, 1)], "kernels": [kernel(0, 7, launch=1)]}
    capture = stored(tmp_path, ranges=ranges, **work)
    report = filtered(capture)
    assert [each["gpu_ns"] for each in report["ranges"]] == [7] * 32
    assert report["ranges_left_out"] == 2002 - 32
    assert filtered(capture, range="f|x")["kernels"][0]["total_ns"] == 7


def test_a_launch_is_the_outer_call_with_its_id_in_its_own_process(tmp_path):
    calls = [call(6, 1, name="cuLaunchKernel"), call(5, 1), call(1, 2, name="cuCtxSynchronize")]
    first = Process(host_calls=calls, kernels=[kernel(9, 10, launch=n) for n in (2, 1, 3)])
    second = Process(host_calls=[call(0, 3)], kernels=[kernel(9, 10, launch=n) for n in (1, 3)])
    processes = view_of(stored(tmp_path, first, second)).each_process()
    assert [each.call_of["kernels"].tolist() for each in processes] == [[-1, 1, -1], [-1, 0]]
