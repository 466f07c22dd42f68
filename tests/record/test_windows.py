"""The rules of windows. tests/scenarios/windows.py has what they record."""

import os
import signal
import time

import pytest
from support.machine import ONE_KERNEL, eventually

import gpufl

WAITS = "start(); say(os.getpid()); await_file('leave'); launch('k')"


@pytest.mark.parametrize(
    "options",
    [
        "--paused --delay 1",
        "--paused --capture-range cuda-profiler-api",
        "--duration 0",
        "--duration inf",
        "--delay=-1",
        "--delay nan",
    ],
)
def test_options_that_make_no_window_are_refused(machine, options):
    machine.launch(["echo", "ran"], *options.split()).refused()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--paused", "no window opened"),
        ("--delay 60", "no window opened"),
        ("--capture-range cuda-profiler-api", "cudaProfilerStart was not called"),
    ],
)
def test_a_window_that_never_opened_is_no_success(machine, options, words):
    result = machine.launch(ONE_KERNEL, "--strict", *options.split())
    assert (result.status, result.summary["kernels"]) == (125, [])
    assert words in result.warnings


def test_profiler_calls_mean_nothing_without_the_option(machine):
    program = "start(); call('cuProfilerStop'); launch('k')"
    assert machine.launch(program, "--pass", "sass").whole().column("sass_launches") == {"k": 1}


def test_the_duration_counts_from_the_first_process_that_can_record(machine):
    result = machine.launch("time.sleep(1.5)\n" + ONE_KERNEL, "--duration", "1").whole()
    assert result.column("launches") == {"k": 1}


def test_a_process_that_starts_inside_a_window_records_from_its_first_kernel(machine):
    with machine.start("say('up'); await_file('go')\n" + ONE_KERNEL, "--paused") as job:
        job.line()
        machine.gpufl("start", job.path).ok()
        machine.gpufl("start", job.path).ok()
        (machine.folder / "go").touch()
        assert job.result().whole().column("launches") == {"k": 1}


def test_with_a_duration_each_start_ends_by_itself(machine):
    with machine.start(WAITS, "--paused", "--duration", "0.1") as job:
        job.line()
        for count in (1, 2):
            machine.gpufl("start", job.path).ok()
            eventually(lambda: closed_windows(job) == count)  # noqa: B023


def closed_windows(job):
    (process,) = gpufl.open(job.path).summary()["processes"]
    return sum(window["end_ns"] is not None for window in process["windows"])


def test_start_names_what_is_wrong_with_its_directory(machine):
    def refusal(path):
        result = machine.gpufl("start", path)
        assert result.status == 2
        return result.err

    assert "No such file" in refusal("nowhere")
    assert "was not found" in refusal(machine.folder)
    assert "has ended" in refusal(machine.launch(ONE_KERNEL, "--paused").path)
    with machine.start(WAITS) as job:
        job.line()
        assert "without --paused" in refusal(job.path)


def test_start_says_when_a_process_does_not_follow_and_the_request_still_holds(machine):
    with machine.start(WAITS, "--paused") as job:
        pid = int(job.line())
        os.kill(pid, signal.SIGSTOP)
        unanswered = machine.gpufl("start", job.path, "--timeout", "0.5")
        assert (unanswered.status, "No answer" in unanswered.err) == (1, True)
        os.kill(pid, signal.SIGCONT)
        eventually(lambda: gpufl.open(job.path).summary()["processes"][0]["windows"])


@pytest.mark.parametrize(
    "way_out", ["os.kill(os.getpid(), 9)", "os.execlp('sleep', 'sleep', '60')"]
)
def test_start_does_not_wait_for_a_worker_that_is_gone(machine, way_out):
    with machine.start(
        f"if not os.fork(): start(); say('up'); {way_out}\n{WAITS}", "--paused"
    ) as job:
        job.line(), job.line()
        machine.gpufl("start", job.path, "--timeout", "20").ok()


def test_stop_cancels_a_delay(machine):
    with machine.start("say('up'); await_file('go')\n" + ONE_KERNEL, "--delay", "4") as job:
        job.line()
        machine.gpufl("stop", job.path).ok()
        time.sleep(4)
        (machine.folder / "go").touch()
        assert job.result().ok().summary["kernels"] == []


def test_start_fails_when_the_recording_has_ended_for_good(machine):
    program = "start(); say('up'); await_file('go'); launch('k', 10_000); await_file('leave')"
    with machine.start(program, "--paused", "--max-size", "64K") as job:
        job.line()
        machine.gpufl("start", job.path).ok()
        (machine.folder / "go").touch()
        eventually(lambda: "reached --max-size" in job.err)
        again = machine.gpufl("start", job.path)
    assert (again.status, "reached --max-size" in again.err) == (1, True)


def test_a_start_with_a_duration_serves_one_run(machine):
    program = "start(); say('up'); await_file('go'); time.sleep(0.3); launch('k')"
    with machine.start(program, "--paused", "--duration", "60", "--pass", "kernel,sass") as job:
        job.line()
        assert "The sass run has not begun." in gpufl.open(job.path).summary()["warnings"]
        machine.gpufl("start", job.path).ok()
        (machine.folder / "go").touch()
        processes = job.result().ok().summary["processes"]
    assert [len(process["windows"]) for process in processes] == [1, 0]


def test_a_window_is_not_left_open_on_a_server_that_outlives_its_wrapper(machine):
    server = " ".join(machine.program("start(); open('up', 'w').close(); time.sleep(60)"))
    wrapper = f"{server} >/dev/null & until [ -e up ]; do sleep 0.1; done"
    with machine.start(["sh", "-c", wrapper], "--duration", "50") as job:
        assert "no more is recorded" in job.result().ok().err
        assert closed_windows(job) == 1


@pytest.mark.parametrize("passes", ["kernel,pcsampling", "sass"])
def test_kernels_that_a_late_window_missed_make_the_capture_incomplete(machine, passes):
    program = """
        start(); function("k"); other = new_stream(); stream = begin_graph()
        call("cuProfilerStart"); launch("k", stream=stream); launch("k", MISSED, stream=other)
        end_graph(stream); launch("k", 2, ms=5); call("cuProfilerStop")
    """
    options = ("--capture-range", "cuda-profiler-api", "--pass", passes, "--no-isolate")
    for missed in (0, 1):
        result = machine.launch(program.replace("MISSED", str(missed)), *options).ok()
        assert ("just after cudaProfilerStart" in result.warnings) == bool(missed)
