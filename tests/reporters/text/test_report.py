import pytest
from rich.cells import cell_len
from support.made_up import H100, Process
from support.played.training_step import training
from support.timeline_rows import ALL_REDUCE, call, filtered, kernel, marked, stored, summary

from gpufl.reporters.text.report import TextReport

MEMORY = ["sectors_mem_global", "l1tex_pipe_lsu_wavefronts_mem_shared"]


def lines(report, width=120, top=20):
    return "\n".join(line.plain for line in TextReport(report, top, width).lines()).split("\n")


def words(report, **options):
    return " ".join(" ".join(lines(report, **options)).split())


def finding(number):
    return {
        "kind": "spills",
        "title": f"Defect {number}",
        "kernel": None,
        "location": None,
        "call_site": None,
        "saves_ns": None,
        "share": 0.5 / number,
        "evidence": "A long sentence. " * 12,
        "advice": f"Remedy {number}.",
    }


@pytest.mark.parametrize("width", [80, 100, 120])
def test_the_phases_and_three_findings_are_on_the_first_screen(tmp_path, width):
    report = summary(tmp_path, training())
    report["findings"] = [finding(number) for number in range(1, 7)]
    report["warnings"] = [f"Caution {number} is {'very ' * 40}long." for number in range(5)]
    screen = "\n".join(lines(report, width)[:28])
    expected = ["Capture complete", "5 warnings", "Step", "idle", "forward", "backward", "Defect 3"]
    assert sorted(expected, key=screen.index) == expected
    assert all(text in words(report, width=width) for text in (*report["warnings"], "Remedy 6."))


@pytest.mark.parametrize("width", [64, 80, 100])
def test_no_table_is_wider_than_the_terminal(tmp_path, width):
    first = training(rank=0, host="h" * 70)
    first.ranges.append(marked(0, 10**7, "範囲" * 90, 999))
    first.kernels.append(kernel(0, 10**6, "核" * 90, 1, graph_id=1, graph_node_id=2))
    shown = lines(summary(tmp_path, first, training(rank=1)), width)
    assert [line for line in shown if cell_len(line) > width and "Process " not in line] == []
    assert any(line.startswith("A wider terminal also shows") for line in shown)


def test_work_of_another_thread_gets_the_hint(tmp_path):
    text = words(summary(tmp_path, training()))
    assert "(in no range) - 16.7 ms 32.8% - 150" in text
    assert '16.7 ms of work while "backward" was open' in text
    assert "all_threads=True" in text


@pytest.mark.parametrize(("outside_ns", "place"), [(900, 0), (200, 2), (50, 3)])
def test_work_in_no_range_stands_among_the_outermost_ranges_by_its_time(
    tmp_path, outside_ns, place
):
    report = summary(tmp_path, training())
    step = report["ranges"][0]
    times = {("large",): 500, ("large", "child"): 10, ("small",): 100}
    report["ranges"] = [{**step, "path": list(path), "own_ns": ns} for path, ns in times.items()]
    report["outside_ranges"]["own_ns"] = outside_ns
    shown = lines(report)
    first = shown.index("Ranges, with the work launched inside them") + 3
    assert shown[first + place].startswith("(in no range)")


def test_ranges_without_host_calls_say_why_they_have_no_gpu_time(tmp_path):
    process = training(options={"host_calls": False})
    process.host_calls = []
    text = words(summary(tmp_path, process))
    assert "Range Count Host time" in text
    assert "--no-host-calls" in text


def test_top_keeps_the_parents_of_the_ranges_that_it_shows(tmp_path):
    shown = lines(summary(tmp_path, training()), top=2)
    first = shown.index("Ranges, with the work launched inside them") + 3
    assert [line[:9] for line in shown[first : first + 4]] == [
        *("step     ", "  forward", "(in no ra", "and 1 mor"),
    ]


def test_users_text_cannot_drive_the_terminal(tmp_path):
    name = "\x1b[2J[red]\n"
    capture = stored(
        tmp_path,
        ranges=[marked(0, 900, name, 1), marked(0, 900, f"{name}2", 2, thread=3)],
        host_calls=[call(1, 1), call(2, 2, thread=2), call(30, 3, name=name, length=400)],
        kernels=[kernel(10, 20, name, 1, graph_id=1), kernel(500, 600, name, 2)],
    )
    for report in (filtered(capture), filtered(capture, range="\x1b")):
        text = "\n".join(lines(report))
        assert text.count("\\x1b[2J[red]\\n") >= 5
        assert "\x1b" not in text


def test_one_long_gap_is_told_from_steady_idling_with_the_flag_that_skips_it(tmp_path):
    text = words(summary(tmp_path, kernels=[kernel(0, 10), kernel(2 * 10**9, 3 * 10**9)]))
    assert "100% of it in one gap" in text
    assert "--from 2.000000s leaves it out" in text


def test_a_filter_is_stated_at_the_top(tmp_path):
    report = filtered(stored(tmp_path, training(rank=2)), start_ns=1500, range="^f", ranks={2})
    assert "Only     from 1.50 us in ranges that match ^f on rank 2" in lines(report)[:5]


def test_the_straggler_is_shown_among_many_ranks_with_the_clocks_offset(tmp_path):
    def rank(number):
        end = 9000 + 2000 * (number >= 4)
        late = kernel(end - (100 if number == 6 else 5000), end, ALL_REDUCE)
        return Process(kernels=[late], rank=number, host=f"node{number // 4}")

    text = words(summary(tmp_path, *map(rank, range(8))), top=2)
    assert "6 node1 1 100 ns 0 ns" in text
    assert "Rank 6 is the straggler" in text
    assert "clocks differ by up to 2.00 us" in text


@pytest.mark.parametrize(("uuids", "shared"), [("aa", True), ("ab", False), ([None] * 2, False)])
def test_a_straggler_among_ranks_on_one_gpu_gets_a_caveat(tmp_path, uuids, shared):
    ranks = (
        Process([kernel(800 * at, 900, ALL_REDUCE)], rank=at, devices=(H100 | {"uuid": uuid},))
        for at, uuid in enumerate(uuids)
    )
    assert ("ranks share a GPU" in words(summary(tmp_path, *ranks))) == shared


def test_hosts_without_collectives_have_clocks_of_unknown_offset(tmp_path):
    ranks = (Process(kernels=[kernel(0, 9)], rank=at, host=host) for at, host in enumerate("ab"))
    assert "Compare durations between hosts, not moments" in words(summary(tmp_path, *ranks))


def test_the_memory_metrics_share_a_table_and_others_get_their_own(tmp_path):
    counts = dict(zip(MEMORY, (800, 60), strict=True)) | {f"{name}_ideal": 50 for name in MEMORY}
    counts |= {"inst_executed": 1, "thread_inst_executed": 32, "branch_targets": 7}
    report = summary(
        tmp_path,
        passes=("sass",),
        options={"sass_metrics": [f"smsp__sass_{name}" for name in counts]},
        sass_counts=[{"symbol": "k", "metric": name, "value": n} for name, n in counts.items()],
    )
    text = words(report)
    assert "k 800 (16.0x) 60 (1.2x)" in text
    assert (text.count("SASS metric"), "SASS metric branch_targets" in text) == (1, True)


def test_hot_lines_are_ranked_across_kernels(tmp_path):
    samples = [{"symbol": name, "stall": "wait", "samples": 500} for name in "ab"]
    report = summary(tmp_path, passes=("pcsampling",), pc_samples=samples)
    for each, count in zip(report["kernels"], (100, 400), strict=True):
        place = {"file": "/src/x.cu", "line": count, "text": "\t y += 1;"}
        each["lines"] = [{**place, "samples": count, "stall": "wait"}]
    assert "x.cu:400 40.0% 400 wait y += 1; b x.cu:100 10.0%" in words(report)


def test_the_brief_form_tells_of_a_process_only_if_it_did_not_simply_exit(tmp_path):
    report = summary(tmp_path, training(rank=0), training(rank=1))

    def brief():
        return "\n".join(line.plain for line in TextReport(report, 1, 80).lines(brief=True))

    assert "Process" not in brief()
    last = report["processes"][-1]
    last["ended_by"] = {"cause": "signal", "status": None, "signal": "SIGTERM"}
    assert f"Process {last['pid']} died by SIGTERM." in brief()


def test_a_version_that_the_capture_lacks_is_left_out_of_the_gpu_s_line(tmp_path):
    report = summary(tmp_path, training())
    report["processes"][0] |= {"driver_version": "13.0", "cupti_version": None}
    assert f"GPU      {H100['name']}, CUDA 13.0 driver" in lines(report)
