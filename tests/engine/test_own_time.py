"""A kernel's own time leaves out its wait for earlier kernels of its stream."""

import random
from collections import Counter

import pytest
from support.made_up import Process, write_job
from support.timeline_rows import T0, call, filtered, kernel, marked, span, stored, summary

import gpufl
from gpufl.cli import main
from gpufl.engine.selection import select
from gpufl.model import blocks
from gpufl.model.selection import Selection
from gpufl.sections.summary import summarize

US, MS = 1000, 1_000_000


def own_times(report):
    return {each["name"]: each["own_ns"] for each in report["kernels"]}


def dependent(**fields):
    """Twenty times, a producer of 2 ms and a consumer that starts 5 us and ends 3 us after it."""
    kernels, calls, ranges = [], [], []
    for step in range(20):
        now = 10 * US + step * (2 * MS + 4 * US)
        spans = {"producer": (now, now + 2 * MS), "consumer": (now + 5 * US, now + 2 * MS + 3 * US)}
        for node, (name, times) in enumerate(spans.items(), 1):
            number = 2 * step + node
            graph = {"graph_node_id": node} if fields.get("graph_id") else {}
            kernels.append(kernel(*times, name, number, **fields, **graph))
            calls.append(call(10 * number + 1, number))
            ranges.append(marked(10 * number, 10 * number + 5, f"in {name}", number, flops=10**6))
    return {"kernels": kernels, "host_calls": calls, "ranges": ranges}


@pytest.mark.parametrize(
    ("second", "own_ns"),
    [
        ({}, 20),
        ({"start_ns": T0 + 100}, 20),
        ({"end_ns": T0 + 60}, 0),
        ({"stream": 1}, 110),
        ({"context": 1}, 110),
        ({"device": 1}, 110),
        ({"graph_id": 1}, 20),
        ({"graph_id": 1, "end_ns": T0 + 60}, 50),
        ({"end_ns": 0}, None),
        ({"end_ns": T0 + 5}, -5),  # times that run backwards are wrong in both totals alike
    ],
    ids=str,
)
def test_only_an_earlier_kernel_of_the_same_stream_takes_time_away(tmp_path, second, own_ns):
    kernels = [kernel(0, 100, "first"), kernel(10, 120, "second") | second]
    assert own_times(summary(tmp_path, kernels=kernels)) == {"first": 100, "second": own_ns}


def test_copies_and_other_processes_take_no_time_away(tmp_path):
    first = Process(kernels=[kernel(10, 120, "first")], memcpys=[span(0, 100, bytes=4)])
    report = summary(tmp_path, first, Process(kernels=[kernel(0, 100, "other")]))
    assert own_times(report) == {"first": 110, "other": 100}


def test_time_in_which_several_earlier_kernels_run_is_taken_away_once(tmp_path):
    kernels = [kernel(0, 100, "a"), kernel(10, 130, "b"), kernel(20, 50, "c"), kernel(60, 135, "d")]
    assert own_times(summary(tmp_path, kernels=kernels)) == {"a": 100, "b": 30, "c": 0, "d": 5}


def test_of_kernels_that_start_together_the_first_launched_is_the_earlier(tmp_path):
    kernels = [kernel(0, 120, "consumer", launch=2), kernel(0, 100, "producer", launch=1)]
    assert own_times(summary(tmp_path, kernels=kernels)) == {"producer": 100, "consumer": 20}


def random_kernels(draw):
    """Their times are small, so that many are equal. Rows are in order, nearly so, or shuffled."""
    kernels, now, reach = [], 0, draw.choice([3, 8, 40])
    places = [draw.choice([1, 1, 2, 5]) for _ in range(3)]
    for launch in range(1, draw.randint(2, 120)):
        now += draw.choice([0, 1, 2, 5, 9])
        length = draw.randint(0, reach) if draw.random() < 0.98 else 300
        row = kernel(now, now + length, f"k{draw.randrange(30)}", launch)
        row |= zip(("device", "context", "stream"), map(draw.randrange, places), strict=True)
        row |= {"graph_id": int(draw.random() < 0.2)}
        kernels.append(row | ({"end_ns": 0} if draw.random() < 0.03 else {}))
    disorder = draw.choice([0, 10, 1000])
    return sorted(kernels, key=lambda row: row["correlation_id"] + draw.uniform(0, disorder))


def own_moments(row, kernels):
    """The plain reference: every nanosecond of the kernel in which no earlier one ran."""

    def lane(each):
        return each["device"], each["context"], each["stream"]

    earlier = [
        each
        for each in kernels
        if lane(each) == lane(row)
        and (each["start_ns"], each["correlation_id"]) < (row["start_ns"], row["correlation_id"])
    ]
    moments = set(range(row["start_ns"], row["end_ns"]))
    is_branch = row["graph_id"] and any(each["end_ns"] > row["end_ns"] for each in earlier)
    if is_branch:
        return moments
    return moments.difference(*(range(each["start_ns"], each["end_ns"]) for each in earlier))


@pytest.mark.parametrize("seed", range(40))
def test_own_times_equal_a_plain_reference_at_any_size_of_block(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", draw.choice([1, 3, 7, 16, 1000]))
    processes = [[kernel(0, 500, "long", stream=99), *random_kernels(draw)] for _ in range(2)]
    capture = stored(tmp_path, *(Process(kernels=each) for each in processes))
    first = draw.randrange(200)
    for period in (None, range(T0 + first, T0 + first + draw.randint(1, 200))):
        expected = Counter(long=2 * len(period or range(500)))
        for _, *kernels in processes:
            for row in (each for each in kernels if each["end_ns"]):
                moments = own_moments(row, kernels)
                expected[row["symbol"]] += len(moments & set(period) if period else moments)
        edges = {"start_ns": period.start - T0, "end_ns": period.stop - T0} if period else {}
        found = own_times(summarize(select(capture, Selection(**edges)), details=False))
        assert Counter({name: ns or 0 for name, ns in found.items()}) == expected


def test_the_summary_ranks_by_own_time_and_keeps_the_durations(tmp_path):
    job = dependent()
    job["kernels"].append(kernel(50 * MS, 51 * MS, "consumer", grid_x=2))
    report = summary(tmp_path, Process(**job, rank=0), Process(kernels=[kernel(0, 7)], rank=1))
    producer, consumer, _ = report["kernels"]
    assert producer["total_ns"] == producer["own_ns"] == 40 * MS
    assert (consumer["total_ns"], consumer["own_ns"]) == (40_960 * US, 1060 * US)
    assert (consumer["median_ns"], consumer["own_median_ns"]) == (1998 * US, 3 * US)
    assert consumer["shape"]["grid"] == [2, 1, 1]
    assert [each["own_ns"] for each in consumer["variants"]] == [MS, 60 * US]
    for totals in (report["processes"], report["ranks"]):
        assert [(each["total_ns"], each["own_ns"]) for each in totals] == [
            (80_960 * US, 41_060 * US),
            (7, 7),
        ]


def test_medians_cover_processes_with_and_without_waits(tmp_path):
    waiting = Process(kernels=[kernel(0, 100, "first"), kernel(10, 110)])
    report = summary(tmp_path, waiting, Process(kernels=[kernel(0, 30), kernel(40, 100)]))
    (found,) = (each for each in report["kernels"] if each["name"] == "k")
    assert (found["median_ns"], found["own_median_ns"], found["own_p95_ns"]) == (60, 30, 57)


def test_a_filter_that_leaves_the_producer_out_does_not_give_its_time_away(tmp_path):
    capture = stored(tmp_path, **dependent())
    assert own_times(filtered(capture, range="in consumer")) == {"consumer": 60 * US}


def test_ranges_rank_by_own_time_and_keep_the_durations(tmp_path):
    job = dependent()
    job["kernels"].append(kernel(50 * MS, 51 * MS, "last", launch=4))
    del job["ranges"][-1], job["host_calls"][-3]
    capture = stored(tmp_path, **job)
    report = filtered(capture)
    assert [(each["path"], each["gpu_ns"], each["own_ns"]) for each in report["ranges"]] == [
        (["in producer"], 40 * MS, 40 * MS),
        (["in consumer"], (18 * 1998 + 1000) * US, (18 * 3 + 1000) * US),
    ]
    outside = report["outside_ranges"]
    assert (outside["gpu_ns"], outside["own_ns"]) == (2 * 1998 * US, 2 * 3 * US)
    _, consumer = filtered(capture, end_ns=2 * MS + 11 * US - 10)["ranges"]
    assert (consumer["gpu_ns"], consumer["own_ns"]) == (1996 * US, US)


@pytest.mark.parametrize("block_rows", [7, 1000])
def test_graphs_and_their_nodes_have_own_times(tmp_path, monkeypatch, block_rows):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    capture = stored(tmp_path, **dependent(graph_id=1))
    (graph,) = filtered(capture)["graphs"]
    assert (graph["total_ns"], graph["own_ns"]) == (79_960 * US, 40_060 * US)
    assert [(each["name"], each["own_ns"], each["own_median_ns"]) for each in graph["nodes"]] == [
        ("producer", 40 * MS, 2 * MS),
        ("consumer", 60 * US, 3 * US),
    ]
    (graph,) = filtered(capture, end_ns=2 * MS + 11 * US - 10)["graphs"]
    assert [each["own_ns"] for each in graph["nodes"]] == [2 * MS, US]


def test_the_roofline_holds_a_range_to_its_own_time(tmp_path):
    job = dependent()
    job["ranges"] = [each | {"bytes": 10**6, "dtype": "fp32"} for each in job["ranges"]]
    _, consumer = summary(tmp_path, **job)["roofline"]["ranges"]
    assert (consumer["gpu_ns"], consumer["own_ns"]) == (39_960 * US, 60 * US)
    assert consumer["roofline_share"] == round(consumer["roofline_ns"] / (60 * US), 4)


@pytest.mark.parametrize("block_rows", [3, 1000])
def test_a_waiting_kernel_neither_gets_a_small_grid_finding_nor_hides_one(
    tmp_path, monkeypatch, block_rows
):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    (finding,) = summary(tmp_path, **dependent())["findings"]
    assert (finding["kind"], finding["kernel"]) == ("small_grid", "producer")
    assert finding["measures"]["of_kernel"] == round(1990 / 2000 * 131 / 132, 4)


def printed(capsys, job, form):
    assert main(["report", str(job), "--format", form]) == 0
    return " ".join(capsys.readouterr().out.replace("|", " ").replace("`", "").split())


def test_the_tables_share_by_own_time_and_say_what_they_leave_out(tmp_path, capsys):
    job = write_job(tmp_path, Process(**dependent(graph_id=1)))
    text, markdown = (printed(capsys, job, form) for form in ("text", "markdown"))
    for report in (text, markdown):
        assert "producer 20 40.0 ms 99.9% 2.00 ms 2.00 ms" in report
        assert "consumer 20 60.0 us 0.1% 3.00 us 3.00 us" in report
        assert "consumer 2 20 60.0 us 0.1% 3.00 us" in report
        assert "in consumer 20 60.0 us 0.1% 100 ns" in report
        assert "Kernel time: 40.1 ms in 40 launches" in report
        assert "Times leave out 39.9 ms of waiting for an earlier kernel" in report
        assert "most in consumer." in report
        assert "overlap without nesting" not in report


def test_an_overlap_of_one_tick_is_not_remarked_on(tmp_path, capsys):
    job = write_job(tmp_path, Process(kernels=[kernel(0, 10 * US), kernel(10 * US - 32, 20 * US)]))
    assert gpufl.open(job).summary()["kernels"][0]["own_ns"] == 20 * US
    assert "leave out" not in printed(capsys, job, "text")
