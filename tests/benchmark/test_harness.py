"""The benchmark's sums and plumbing. Its timings are not tests."""

import contextlib
import sys

import numpy as np
import pytest
from support.machine import RECORDED, ROOT

from benchmarks import contenders as c
from benchmarks.figures import Measure, MissingError, Target, lines
from benchmarks.overhead import Pool, Process
from benchmarks.reading import export_speed, report_speed
from benchmarks.recording.jobs import with_stop
from benchmarks.recording.light_mode import lost_ms
from benchmarks.workers import Fork, Toolkit, Worker, bytes_written, under_gpufl, whole_summary
from gpufl.cli import main


@pytest.mark.parametrize(
    ("ours", "word"), [(10.0, "met"), (10.3, "in noise"), (11.0, "MISSED"), (None, "unmeasured")]
)
def test_a_target_is_met_or_missed_only_beyond_the_noise(ours, word):
    scatter = np.linspace(-0.3, 0.3, 41)
    measure = Measure("step", "ms", [Target("ours", 1.03, "floor")], {"floor": list(10 + scatter)})
    if ours:
        measure.values["ours"] = list(ours + scatter)
    assert lines(measure)[-1].strip().startswith(f"{word} ")


def test_processes_that_differ_widen_the_interval_however_steady_each_is():
    measure = Measure("step", "ms", [Target("ours", 1.03, "floor")], {"floor": [10.0] * 50})
    for process, value in enumerate([10.0, 11.0, 11.0]):
        for _ in range(50):
            measure.add("ours", value, process)
    assert measure.ratio("ours", "floor") == (1.1, 1.0, 1.1)


def test_a_contender_that_failed_its_check_shows_no_figure():
    measure = Measure("step", "ms", [Target("ours", 1, "peer")], {"peer": [2.0], "ours": [1.0]})
    with measure.noting_absence("ours"):
        raise MissingError("it lost records")
    *_, row, verdict = lines(measure)
    assert row.split(maxsplit=1) == ["ours", "missing: it lost records"]
    assert verdict.split()[0] == "unmeasured"


def test_only_a_complete_capture_gives_a_summary():
    assert whole_summary(RECORDED)["kernels"]
    with pytest.raises(MissingError, match=r"incomplete: .*SIGKILL"):
        whole_summary(ROOT / "tests" / "compatibility" / "format2" / "killed")


def test_the_loss_to_a_window_is_what_its_steps_took_beyond_the_others():
    lengths = np.full(300, 10**7)
    lengths[[100, 105, 200]] += 4 * 10**6
    ends = (10**9 + np.cumsum([0, *lengths])).tolist()
    windows = [{"start_ns": ends[at], "end_ns": ends[at + 8]} for at in (0, 100, 200)]
    assert lost_ms(ends, [*windows, {"start_ns": ends[-1], "end_ns": None}]) == [8, 4]


@pytest.fixture
def toolkit(tmp_path_factory):
    return Toolkit(tmp_path_factory.mktemp("b"), "", {}, "")


def test_a_worker_answers_in_order_under_the_launcher(toolkit):
    with Worker(toolkit, under_gpufl()) as worker:
        worker.begin("place", [])
        assert worker("resident_mib") > 1
        with pytest.raises(MissingError, match="no attribute 'absent'"):
            worker("run", "absent", 1)
    assert bytes_written(worker.output) == (worker.output / "manifest.json").stat().st_size


def test_a_fork_has_its_parents_profiler_and_a_twin_has_none(toolkit):
    with Worker(toolkit, CUDA_INJECTION64_PATH="/no/floor.so") as parent:
        for profiled, error in ((True, "OSError: /no/floor.so"), (False, "KeyError")):
            with Fork(parent, profiled) as fork, pytest.raises(MissingError, match=error):
                fork("floor_counts")
        assert parent("resident_mib") > 1


def test_a_contender_that_lost_kernels_is_missing(toolkit):
    kernels = {c.FLOOR: 1000, c.GPUFL: 999, c.NSYS: 995, c.TORCH_PROFILER: 900}
    with contextlib.ExitStack() as stack:
        pool = Pool(stack)
        for name, count in kernels.items():
            contender = c.Contender(count_stored=lambda output, count=count: count)
            pool.add(Process(name, Worker(toolkit), ["storm"], contender))
        pool.stop()
    assert pool.measures["storm"].missing == {
        c.GPUFL: "it got 999 kernels of 1,000",
        c.TORCH_PROFILER: "it got 900 kernels of 1,000",
    }


@pytest.mark.parametrize("workload", ["graph", "graph_3us", "decode"])
def test_nsight_systems_gets_no_graph_unless_asked(toolkit, monkeypatch, workload):
    monkeypatch.delenv("BENCHMARK_FAULT", raising=False)
    with contextlib.ExitStack() as stack:
        pool = Pool(stack)
        pool.start(toolkit, {c.NSYS: [workload]}, copies=1)
        assert not pool.live
    assert "BENCHMARK_FAULT=1" in pool.measures[workload].missing[c.NSYS]


def test_a_stop_is_spread_over_every_step_that_its_process_ran():
    running = Measure("step", "ms")
    for process, value in ((7, 10.0), (8, 20.0), (7, 14.0), (8, 20.0)):
        running.add("peer", value, process)
    alone, whole = with_stop("training", running, {7: 0.6, 8: 1.2})
    assert alone.values == {"peer": [0.6, 1.2]}
    assert whole.values == {"peer": [12 + 600 / 6, 20 + 1200 / 6]}


def test_a_profiler_that_cannot_start_is_missing_with_its_last_words(toolkit):
    wrapper = [sys.executable, "-c", "raise SystemExit('no licence')"]
    with pytest.raises(MissingError, match="no licence"), Worker(toolkit, wrapper) as worker:
        worker("resident_mib")


def test_without_a_gpu_those_parts_are_missing_and_the_rest_runs(machine):
    command = [sys.executable, "-m", "benchmarks", "overhead", "start-up", "--rounds", "1"]
    printed = machine.run(command, PYTHONPATH=ROOT, FAKE_DEVICES=0).ok().out
    assert "overhead: missing: no GPU" in printed
    assert printed.count("x python -c pass: ") == 2


def test_the_simulated_captures_are_whole_and_the_report_counts_them(tmp_path, monkeypatch, capsys):
    in_a_process, seen = report_speed.run_python, set()

    def run(scratch, arguments, cores=0, whole_tree=False):
        """Start a process only for the first command that is measured in each way."""
        if (way := (arguments[1], cores, whole_tree)) not in seen:
            seen.add(way)
            return in_a_process(scratch, arguments, cores, whole_tree)
        monkeypatch.chdir(scratch)
        assert arguments[2] in ("report", "query")
        assert main(arguments[2:]) == 0
        return 1.0, 1.0, capsys.readouterr().out

    monkeypatch.setattr(report_speed, "run_python", run)
    measures = report_speed.measure(tmp_path, rounds=1, scale=0.002)
    assert all(
        measure.ratio(each.contender, each.against)
        for measure in measures
        for each in measure.targets
    )


def test_every_target_of_the_traces_is_measured(tmp_path, monkeypatch, capfd):
    def run(scratch, arguments):
        monkeypatch.chdir(scratch)
        assert main(arguments[2:]) == 0
        return 1.0, 1.0, capfd.readouterr().out

    monkeypatch.setattr(export_speed, "run_python", run)
    measures = list(export_speed.measure(tmp_path, rounds=1, scale=0.0001))
    targets = [(measure, each) for measure in measures for each in measure.targets]
    assert len(targets) == 17
    assert all(measure.ratio(each.contender, each.against) for measure, each in targets)
