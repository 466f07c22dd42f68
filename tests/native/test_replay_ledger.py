"""What --graphs replays refuses, and how it proves that every replay has a record."""

import pytest

PROGRAM = "start(); graph('a', 'b')(5); sync()"


@pytest.mark.parametrize("options", [[], ["--no-stacks"]])
def test_a_replay_without_a_record_makes_the_capture_incomplete(machine, options):
    result = machine.launch(PROGRAM, "--graphs", "replays", *options, FAKE_LOST_REPLAYS=2).ok()
    assert result.summary["complete"] is False
    assert "CUPTI gave no record for 2 of 5 replays" in result.warnings


@pytest.mark.parametrize("passes", ["counters", "kernel,pcsampling", "kernel,sass", "all"])
def test_passes_that_look_inside_kernels_are_refused(machine, passes):
    result = machine.launch(PROGRAM, "--graphs", "replays", "--pass", passes).refused()
    assert "does not time the kernels inside graphs" in result.err


def test_a_window_of_the_launcher_takes_the_replays_of_an_older_graph(machine):
    program = """
        start(); replay = graph("a"); replay(7); sync(); say("built")
        await_file("open"); replay(3); sync(); say("replayed")
        await_file("closed"); replay(5); sync()
    """
    with machine.start(program, "--graphs", "replays", "--paused") as job:
        for command, file in (("start", "open"), ("stop", "closed")):
            job.line()
            machine.gpufl(command, job.path).ok()
            (machine.folder / file).touch()
        assert list(job.result().whole().column("launches").values()) == [3]


def test_a_window_takes_no_replay_that_ran_while_it_was_switched(machine):
    """The stand-in, like CUPTI, mistimes a replay while the kinds of its nodes are off."""
    program = """
        import threading
        context = start(); replay = graph("a"); done = threading.Event(); replays = 0
        def serve():
            global replays
            use(context)
            while not done.is_set():
                replay(1); sync(); replays += 1
        (thread := threading.Thread(target=serve)).start()
        for name in ["cuProfilerStart", "cuProfilerStop"] * 3:
            call(name); enough = replays + 3
            while replays < enough:
                time.sleep(0.001)
        done.set(); thread.join()
    """
    options = "--graphs", "replays", "--capture-range", "cuda-profiler-api"
    result = machine.launch(program, *options, FAKE_CUPTI_VERSION=130001).whole()
    assert result.summary["graphs"][0]["replays"] >= 6
    assert "were left out" not in result.warnings


def test_only_a_window_may_leave_out_a_replay_whose_start_was_overwritten(machine):
    program = "start(); replay = graph('a'); call('cuProfilerStart'); replay(5); sync()"
    options = "--graphs", "replays"
    whole_run = machine.launch(program, *options, FAKE_MISTIMED_REPLAYS=1).ok()
    assert whole_run.summary["complete"] is False
    options += "--capture-range", "cuda-profiler-api"
    window = machine.launch(program, *options, FAKE_MISTIMED_REPLAYS=1).whole()
    assert list(window.column("launches").values()) == [4]
    assert "replays at the end of a window were left out" in window.warnings


def test_a_window_keeps_its_replays_once_another_tool_has_the_subscription(machine):
    program = """
        start(); replay = graph("a"); say("built")
        await_file("open"); replay(2); assert subscribe() == 0; replay(3); sync()
    """
    with machine.start(program, "--graphs", "replays", "--paused", "--no-host-calls") as job:
        job.line()
        machine.gpufl("start", job.path).ok()
        (machine.folder / "open").touch()
        assert list(job.result().whole().column("launches").values()) == [5]


def test_detaching_between_windows_is_refused(machine):
    options = "--graphs", "replays", "--light", "--detach-cupti"
    assert "cannot go with --graphs replays" in machine.launch(PROGRAM, *options).refused().err


def test_an_unknown_value_is_refused(machine):
    result = machine.launch(PROGRAM, "--graphs", "graph").refused()
    assert "must be nodes or replays, not 'graph'" in result.err
