import argparse

import pytest
from support.machine import RECORDED
from support.made_up import Process
from support.timeline_rows import T0, call, filtered, kernel, marked, stored

import gpufl
from gpufl.cli import filters
from gpufl.engine.selection import origin_ns, select
from gpufl.model.selection import Selection


def parse(*words):
    parser = argparse.ArgumentParser()
    filters.configure(parser)
    return filters.selection(parser.parse_args(words))


@pytest.mark.parametrize(
    ("words", "selection"),
    [
        ([], Selection()),
        (["--from", "1.5ms", "--to", "2"], Selection(1_500_000, 2 * 10**9)),
        (["--from", "40us", "--to", ".5min"], Selection(40_000, 30 * 10**9)),
        (["--to", "86400.000000001s"], Selection(end_ns=86_400_000_000_001)),
        (["--rank", "0,2-3", "--rank", "7"], Selection(ranks={0, 2, 3, 7})),
        (["--range", "a", "--range", "^b"], Selection(range=("a", "^b"))),
    ],
)
def test_flags_give_a_selection(words, selection):
    assert parse(*words) == selection


@pytest.mark.parametrize(
    "words",
    [
        *(["--from=" + text] for text in ("", "soon", "-1s", "1m", "nan", "1e9", "9" * 5000)),
        *(["--rank=" + text] for text in ("", "a", "3-1", "-1", "1,,2", "0-999999999")),
        ["--to=0"],
        ["--to=1s", "--from=2s"],
    ],
    ids=lambda words: words[0][:20],
)
def test_a_bad_value_names_its_flag(words):
    with pytest.raises(gpufl.UsageError, match=words[0].partition("=")[0]):
        parse(*words)


def steps(**more):
    """Two steps of two kernels, with a kernel between them, and the GPU far behind the host."""
    return Process(
        ranges=[
            marked(0, 20, "step", 1, flops=5),
            marked(10, 20, "optimizer", 2, parent_id=1),
            marked(40, 60, "step", 3, flops=5),
        ],
        host_calls=[call(at, number) for number, at in enumerate((1, 11, 30, 41, 51), 1)],
        kernels=[
            *(kernel(100, 200, "a", 1), kernel(210, 300, "b", 2), kernel(400, 500, "log", 3)),
            *(kernel(600, 700, "a", 4), kernel(730, 800, "b", 5)),
        ],
        **more,
    )


def totals(report):
    return {each["name"]: each["total_ns"] for each in report["kernels"]}


def test_a_period_clips_the_work_and_keeps_the_ranges_that_launched_it(tmp_path):
    capture = stored(tmp_path, steps())
    report = filtered(capture, start_ns=150, end_ns=250)
    assert totals(report) == {"a": 50, "b": 40}
    assert report["kernels"][0]["median_ns"] == 100
    assert [(each["path"], each["gpu_ns"], each["flops"]) for each in report["ranges"]] == [
        (["step"], 90, None),
        (["step", "optimizer"], 40, None),
    ]
    view = select(capture, Selection(150, 250))
    process = view.process(0)
    rows = process.selected_mask("kernels")
    assert process.clipped(process.rows["kernels"].start[rows]).tolist() == [T0 + 150, T0 + 210]
    assert origin_ns(view.whole) == report["origin_ns"] == T0


def test_a_period_past_the_end_of_time_selects_the_rest(tmp_path):
    assert totals(filtered(stored(tmp_path, steps()), start_ns=750, end_ns=10**30)) == {"b": 50}


def test_time_outside_the_selected_ranges_is_not_idle(tmp_path):
    report = filtered(stored(tmp_path, steps()), range="^step$")
    assert totals(report) == {"a": 200, "b": 160}
    assert (report["time"][0]["span_ns"], report["time"][0]["idle_ns"]) == (500, 140)
    assert report["host_calls"][0]["count"] == 4


@pytest.mark.parametrize(
    ("visits", "gaps"),
    [
        ([(150, 302)], [(150, 150)]),
        ([(50, 302)], [(100, 200)]),  # other work ran until 100
        ([(290, 450)], [(290, 10), (400, 50)]),
        ([(0, 130), (280, 302)], [(100, 30), (280, 20)]),
    ],
)
def test_idle_time_at_the_edges_of_a_visit_is_clipped_to_it(tmp_path, visits, gaps):
    capture = stored(
        tmp_path,
        ranges=[marked(*visit, "phase", number) for number, visit in enumerate(visits, 1)],
        host_calls=[call(0, 1), call(295, 2), call(595, 3)],
        kernels=[kernel(5, 100, "a", 1), kernel(300, 400, "b", 2), kernel(600, 700, "c", 3)],
    )
    (found,) = filtered(capture, range="phase")["time"]
    assert sorted((gap["start_ns"] - T0, gap["duration_ns"]) for gap in found["gaps"]) == gaps
    assert found["idle_ns"] == sum(length for _, length in gaps)


@pytest.mark.parametrize("patterns", [("(x)", r"(?i)OPT(I)M\1"), ("(?i)x", "STEP", "opt")])
def test_each_range_pattern_has_its_own_flags_and_groups(tmp_path, patterns):
    selection = parse(*(f"--range={pattern}" for pattern in patterns))
    assert totals(filtered(stored(tmp_path, steps()), range=selection.range)) == {"b": 90}


def test_an_empty_list_of_range_patterns_is_refused():
    with pytest.raises(gpufl.UsageError, match="--range"):
        Selection(range=[])


def test_the_tree_begins_at_the_range_that_matches(tmp_path):
    report = filtered(stored(tmp_path, steps()), range="opt")
    assert [(each["path"], each["gpu_ns"]) for each in report["ranges"]] == [(["optimizer"], 90)]


def test_a_filter_leaves_the_verdict_alone(tmp_path):
    broken = Process(kernels=[{"symbol": "stuck"}], rank=1, closed=False)
    capture = stored(tmp_path, steps(rank=0), broken)
    whole = filtered(capture)
    assert not whole["complete"]
    for selection in ({"ranks": {0}}, {"end_ns": 150}, {"range": "opt"}, {"ranks": {1}}):
        report = filtered(capture, **selection)
        assert (report["complete"], report["warnings"]) == (False, whole["warnings"])


def test_ranks_select_processes_and_absent_ones_are_named(tmp_path):
    capture = stored(tmp_path, *(steps(rank=rank) for rank in range(3)))
    report = filtered(capture, ranks={1, 5, 6})
    assert totals(report) == {"a": 200, "b": 160, "log": 100}
    assert [each["rank"] for each in (*report["ranks"], *report["time"])] == [1, 1]
    assert [process["launches"] for process in report["processes"]] == [None, 5, None]
    assert report["filter"]["ranks"] == [1]
    assert "rank 5-6" in report["filter"]["notes"][0]


def test_samples_of_the_selected_kernels_stay_whole_and_the_report_says_so():
    capture = gpufl.open(RECORDED)._stored
    whole, report = filtered(capture), filtered(capture, end_ns=15_000_000)
    (only,) = report["kernels"]
    assert (only["launches"], whole["kernels"][0]["launches"]) == (1, 3)
    for key in ("samples", "inst_executed"):
        assert only[key] == whole["kernels"][0][key]
    assert (report["complete"], report["sampling"]) == (True, whole["sampling"])
    assert "have no times" in report["filter"]["notes"][0]
    assert whole["filter"] is None


@pytest.mark.parametrize(
    ("process", "selection", "message"),
    [
        (steps(rank=2), {"ranks": {0}}, "has ranks 2"),
        (steps(), {"ranks": {0}}, "No process of this capture has a rank"),
        (steps(), {"start_ns": 10**9}, "last work ends at 0.000001s"),
        (steps(), {"range": "("}, "--range .* is not a regular expression"),
        (steps(), {"range": "setp"}, "has: step; optimizer"),
        (steps(options={"host_calls": False}), {"range": "step"}, "without --no-host-calls"),
        (Process(kernels=[kernel(0, 1)]), {"range": "step"}, "has no ranges"),
        (Process(ranges=[marked(0, 9, "step", 1)]), {"range": "step"}, "all_threads=True"),
        (Process(passes=("sass",)), {"end_ns": 5}, "need the kernel pass"),
    ],
)
def test_a_filter_that_matches_nothing_says_why(tmp_path, process, selection, message):
    with pytest.raises(gpufl.UsageError, match=message):
        select(stored(tmp_path, process), Selection(**selection))
