"""Kernels that do not end, or not soon. Each ends by itself in a few seconds."""

import re

import pytest
from support.machine import eventually

import gpufl

STUCK = """
    start(); function("stuck"); function("behind")
    launch("done", 1000); sync()
    stream = new_stream()
    launch("stuck", ms=6000, stream=stream); launch("behind", 3, stream=stream)
    say("launched")
"""
# The second launch would be what the first kernel is waiting for.
PAIR = """
    start(); function("setter")
    launch("other", 2); sync()
    launch("waiter", ms=2500, stream=new_stream())
    began = time.monotonic()
    launch("setter", stream=new_stream())
    say("held" if time.monotonic() - began > 2 else "free")
    sync()
"""


def stuck_kernels(summary):
    return [(each["name"], each["rank"], each["queued_behind"]) for each in summary["unfinished"]]


class Hangs:
    def test_work_that_stands_still_is_named_while_the_job_hangs(self, machine):
        with machine.start(STUCK + "    sync()", "--hang-after", "0.5", RANK=3) as job:
            job.line()
            eventually(lambda: "has not moved" in job.err)
            summary = gpufl.open(job.path).summary()
            text = machine.gpufl("report", job.path).ok().out
        assert stuck_kernels(summary) == [("stuck", 3, 3)]
        times = {kernel["name"]: kernel["total_ns"] for kernel in summary["kernels"]}
        assert (times["stuck"], times["behind"], times["done"] > 0) == (None, None, True)
        assert text.split("Launched and not finished")[1].splitlines()[3].split()[:2] == [
            "stuck",
            "3",
        ]

    @pytest.mark.parametrize("passes", ["kernel", "kernel,pcsampling"])
    def test_terminating_a_hung_job_names_the_kernel_without_waiting_for_it(self, machine, passes):
        with machine.start(
            STUCK + "    sync(); say('finished')", "--pass", passes, "--no-isolate"
        ) as job:
            job.line()
            job.process.terminate()
            result = job.result()
        assert (result.status, result.out) == (143, "")
        assert stuck_kernels(result.summary) == [("stuck", None, 3)]
        assert result.column("launches") == {"done": 1000, "stuck": 1, "behind": 3}
        assert "Launched and not finished" in result.err

    def test_launches_on_another_stream_do_not_hide_a_hang(self, machine):
        program = f"""{STUCK}
    for _ in range(30):
        launch("done"); time.sleep(0.05)
    os.kill(os.getpid(), 9)
"""
        result = machine.launch(program, "--hang-after", "0.5")
        assert stuck_kernels(result.summary)[0] == ("stuck", None, 3)
        doubts = {each["name"]: each["may_have_finished"] for each in result.summary["unfinished"]}
        assert doubts == {"stuck": False, "done": True}
        assert re.search("(?m)^done  .*  may have finished$", result.err)

    @pytest.mark.parametrize("options", [[], ["--max-size", "1M", "--keep-last"]], ids=str)
    def test_a_healthy_kernel_that_outlasts_the_limit_keeps_its_time(self, machine, options):
        program = """
            start(); function("long"); function("behind")
            launch("done", 10); launch("long", ms=1500); launch("behind", 3); sync()
        """
        result = machine.launch(program, "--hang-after", "0.3", *options).whole()
        assert "has not moved" in result.err
        assert result.column("launches") == {"done": 10, "long": 1, "behind": 3}
        assert result.column("total_ns")["long"] == pytest.approx(1.5e9, rel=0.02)
        assert (result.summary["unfinished"], result.warnings) == ([], "")
        assert result.capture.host_calls.num_rows == 15 + 3  # Each kernel has a module.

    def test_a_hang_behind_a_long_healthy_kernel_is_not_blamed_on_that_one(self, machine):
        program = """
            start(); function("stuck"); launch("healthy", ms=1000); launch("stuck", ms=6000)
            sync()
        """
        with machine.start(program, "--hang-after", "0.3") as job:
            eventually(lambda: "has not moved" in job.err)
            eventually(
                lambda: stuck_kernels(gpufl.open(job.path).summary()) == [("stuck", None, 0)]
            )

    def test_a_job_that_is_terminated_after_its_hang_was_named_counts_each_launch_once(
        self, machine
    ):
        with machine.start(STUCK + "    sync()", "--hang-after", "0.3") as job:
            eventually(lambda: "has not moved" in job.err)
            job.process.terminate()
            result = job.result()
        assert result.column("launches") == {"done": 1000, "stuck": 1, "behind": 3}
        assert stuck_kernels(result.summary) == [("stuck", None, 3)]
        assert "stood still" in result.warnings

    def test_a_long_queue_that_moves_is_no_hang(self, machine):
        result = machine.launch("start(); launch('k', 20, ms=100); sync()", "--hang-after", "0.7")
        assert result.whole().summary["unfinished"] == []

    def test_kernels_that_sass_would_deadlock_are_left_out_of_a_new_run(self, machine):
        result = machine.launch(PAIR, "--pass", "sass", "--hang-after", "0.5").ok()
        assert result.out == "free\n"
        assert result.column("sass_launches") == {"other": 2, "waiter": 0, "setter": 0}
        reasons = {each["name"]: each["reason"] for each in result.summary["sass_uncounted"]}
        assert reasons == dict.fromkeys(["waiter", "setter"], "would_deadlock")
        assert "Starting the run again" in result.err

    def test_a_launch_that_sass_held_up_is_named_and_skip_kernel_frees_it(self, machine):
        held = machine.launch(PAIR, "--pass", "sass").whole()
        assert held.out == "held\n"
        assert "held the launch of setter" in held.warnings
        free = machine.launch(PAIR, "--pass", "sass", "--skip-kernel", "waiter|setter").whole()
        assert (free.out, free.column("sass_launches")["other"]) == ("free\n", 2)
