"""The rules of windows. tests/scenarios/windows.py has what they record."""

import os
import signal

import pytest
from machine import ONE_KERNEL, eventually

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
    result = machine.launch(["echo", "ran"], *options.split())
    assert (result.status, result.out, result.path.exists()) == (2, "", False)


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
