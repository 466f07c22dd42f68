"""Every way out of a process."""

import re
import signal
import time

import pytest

import gpufl
from scenarios.basics import PASSES, assert_measured

WORK = """
import os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
start(); launch("k", 3, ms=5); sync()
"""

IN_A_LAUNCH = pytest.mark.skip_sanitized(
    "thread", reason="TSan delays a signal, so the handler cannot tell where the thread is"
)


def ended(cause, status=None, name=None):
    return {"cause": cause, "status": status, "signal": name}


class Endings:
    @pytest.mark.parametrize(
        ("way_out", "status", "end", "ended_by"),
        [
            ("sys.exit(3)", 3, "clean", ended("exit", 3)),
            ("reset()", 0, "clean", ended("exit", 0)),
            ("os.kill(os.getpid(), 15)", 143, "clean", ended("signal", name="SIGTERM")),
            ("os.kill(os.getpid(), 1)", 129, "clean", ended("signal", name="SIGHUP")),
            ("raise KeyboardInterrupt", 130, "clean", ended("signal", name="SIGINT")),
            ("os._exit(0)", 0, "unfinished", ended("_exit", 0)),
            ("os.abort()", 134, "unfinished", ended("signal", name="SIGABRT")),
            ("os.execvp('sh', ['sh', '-c', 'exit 4'])", 4, "unfinished", ended("exec")),
        ],
    )
    def test_work_that_finished_a_moment_before_is_kept(
        self, machine, way_out, status, end, ended_by
    ):
        result = machine.launch(WORK + way_out, "--pass", "kernel,pcsampling", "--no-isolate")
        assert (result.status, result.column("launches")) == (status, {"k": 3})
        assert result.column("samples")["k"] > 0
        assert (result.process["end"], result.process["ended_by"]) == (end, ended_by)
        assert result.summary["complete"] == (end == "clean")

    @pytest.mark.parametrize("way_out", ["os.kill(os.getpid(), 15)", "os._exit(1)", "os.abort()"])
    def test_sass_counts_outlive_a_sudden_end(self, machine, way_out):
        result = machine.launch(WORK + way_out, "--pass", "sass")
        assert result.column("sass_launches") == {"k": 3}

    def test_sass_counts_outlive_sigkill(self, machine):
        work = (
            "start(); launch('a', 3); sync(); time.sleep(1); launch('b', 2); launch('a'); sync()\n"
        )
        killed = machine.launch(work + "time.sleep(1.5); os.kill(os.getpid(), 9)", "--pass", "sass")
        assert (killed.status, killed.summary["complete"]) == (137, False)
        assert killed.column("sass_launches") == {"a": 4, "b": 2}

    def test_sass_counts_are_saved_in_a_job_that_never_rests(self, machine):
        program = """
            start(); began = time.monotonic()
            while time.monotonic() < began + 3:
                launch("k", ms=0.2); time.sleep(0.001)
            os.kill(os.getpid(), 9)
        """
        assert machine.launch(program, "--pass", "sass").column("inst_executed")["k"] > 0

    def test_sigkill_a_quarter_of_a_second_after_the_last_kernel_loses_none(self, machine):
        program = "start(); launch('k', 5000); sync(); time.sleep(0.25); os.kill(os.getpid(), 9)"
        result = machine.launch(program)
        assert (result.status, result.column("launches")) == (137, {"k": 5000})
        assert result.process["end"] == "unfinished"
        assert result.process["ended_by"] == ended("signal", name="SIGKILL")
        assert not result.summary["complete"]

    @IN_A_LAUNCH
    @pytest.mark.parametrize("passes", ["kernel", "kernel,pcsampling", "sass"])
    def test_sigterm_in_the_middle_of_a_launch_keeps_all_that_was_launched(self, machine, passes):
        program = """
            import mmap
            start(); function("k")
            with open("count", "w+b") as file:
                file.truncate(8)
                count = ctypes.c_uint64.from_buffer(mmap.mmap(file.fileno(), 8))
            replay = graph(*["k"] * 50)
            replay(1); sync(); say("running")
            while True:
                replay(1)
                count.value += 50
        """
        with machine.start(program, "--pass", passes, "--no-isolate") as job:
            job.line()
            job.process.terminate()
            result = job.result()
        launched = 50 + int.from_bytes((machine.folder / "count").read_bytes(), "little")
        recorded = result.column("sass_launches" if passes == "sass" else "launches")["k"]
        assert (result.status, result.process["end"]) == (143, "clean"), result.err
        # The thread may go on for an instant, to let go of a lock.
        assert 0.9 * launched <= recorded <= launched + 50

    @IN_A_LAUNCH
    @pytest.mark.parametrize("passes", ["kernel,pcsampling", "sass"])
    def test_a_watchdog_thread_may_terminate_its_own_process_in_a_launch(self, machine, passes):
        program = """
            import threading
            start(); replay = graph(*["k"] * 500); replay(1); sync()
            threading.Timer(0.1, os.kill, (os.getpid(), 15)).start()
            while True:
                replay(1); sync()
        """
        result = machine.launch(program, "--pass", passes, "--no-isolate")
        assert (result.status, result.process["end"]) == (143, "clean"), result.err
        assert result.column("sass_launches" if passes == "sass" else "launches")["k"] >= 500

    def test_a_sleeping_host_does_not_wake_before_it_dies(self, machine):
        program = (
            WORK + "launch('k', ms=1500); say('asleep'); ctypes.CDLL(None).pause(); say('woke')"
        )
        with machine.start(program) as job:
            job.line()
            job.process.terminate()
            result = job.result()
        assert (result.status, result.out) == (143, "")

    def test_the_hosts_handlers_work_and_it_sees_no_handler_of_ours(self, machine):
        program = """
            import signal
            signal.signal(signal.SIGHUP, lambda *_: say("early"))
            start(); launch("k")
            ctypes.pythonapi.PyOS_getsig.restype = c_void_p
            say(ctypes.pythonapi.PyOS_getsig(signal.SIGTERM))
            def leave(number, frame):
                launch("k"); sync(); say("late")
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            signal.signal(signal.SIGTERM, leave)
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGTERM)
        """
        result = machine.launch(program)
        assert (result.status, result.out.split()) == (143, ["None", "early", "late"])
        assert (result.column("launches"), result.process["end"]) == ({"k": 2}, "clean")

    def test_after_a_failed_exec_the_capture_goes_on(self, machine):
        program = f"""{WORK}
open("junk", "w").close(); os.chmod("junk", 0o755)
try:
    os.execv("junk", ["junk"])
except OSError as error:
    say(error.strerror)
launch("k", 2, ms=5)
"""
        result = machine.launch(program, "--pass", "all", "--no-isolate")
        assert_measured(result, PASSES, "k", 5)
        assert result.out == "Exec format error\n" * 2

    @pytest.mark.parametrize("passes", ["kernel", "pcsampling"])
    def test_a_failed_exec_leaves_a_stream_capture_intact(self, machine, passes):
        program = """
            import contextlib
            start(); function("k"); stream = begin_graph(); launch("k", ms=5, stream=stream)
            open("junk", "w").close(); os.chmod("junk", 0o755)
            with contextlib.suppress(OSError):
                os.execv("junk", ["junk"])
            end_graph(stream)(2)
        """
        assert_measured(machine.launch(program, "--pass", passes), passes, "k", 2)

    def test_sigterm_inside_capture_keeps_it(self, machine):
        result = machine.python("""
            with gpufl.capture("kernel", OUT):
                start(); launch("k", 100); sync()
                os.kill(os.getpid(), 15)
        """)
        assert (result.status, result.column("launches")) == (-signal.SIGTERM, {"k": 100})
        assert result.process["ended_by"] == ended("signal", name="SIGTERM")


class DeviceFault:
    """On hardware this raises an Xid, so there it runs only when asked for."""

    def test_a_device_fault_is_named_while_the_process_still_lives(self, machine):
        program = """
            start(); function("fault")
            launch("early", 50); sync(); time.sleep(0.3)
            launch("before", 100); sync()
            launch("fault")
            say(library().cuCtxSynchronize())
            await_file("leave")
        """
        with machine.start(program, "--pass", "kernel,pcsampling", "--no-isolate") as job:
            assert job.line() == "700"
            time.sleep(3)
            live = gpufl.open(job.path).summary()
            (machine.folder / "leave").touch()
            result = job.result().ok()
        print(live["warnings"], result.err)
        for summary in (result.summary, live):
            assert summary["processes"][0]["device_fault"] == "CUDA_ERROR_ILLEGAL_ADDRESS"
            assert not summary["complete"]
            # The fault erases the times that had not been fetched, so "before" may be listed too.
            suspects = {each["name"]: each["queued_behind"] for each in summary["unfinished"]}
            assert suspects in ({"fault": None}, {"before": None, "fault": None})
        assert result.column("launches") == {"early": 50, "before": 100, "fault": 1}
        assert re.search("(?m)^fault  .*  a suspect for the fault$", result.err)
