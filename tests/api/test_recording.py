import pickle
import re

import pytest

import gpufl


@pytest.mark.parametrize(
    ("passes", "key", "each"),
    [("kernel", "launches", 1), ("pcsampling", "samples", 1000), ("sass", "inst_executed", 28)],
)
def test_twenty_captures_are_each_exact_and_leave_nothing_running(machine, passes, key, each):
    result = machine.python(f"""
        import glob, os, time
        counts, held = [], []
        for times in range(1, 21):
            with gpufl.capture({passes!r}) as capture:
                start(); launch("k", times, ms=0.1)
            launch("k")
            counts.append(capture.result.summary()["kernels"][0][{key!r}])
            held.append(len(os.listdir("/proc/self/fd")))
        time.sleep(0.3)
        names = [open(file).read() for file in glob.glob("/proc/self/task/*/comm")]
        print(counts, held[1] == held[-1], names.count("gpufl\\n"))
    """)
    assert result.ok().out == f"{[each * times for times in range(1, 21)]} True 0\n"


def test_an_exception_passes_through_and_the_capture_is_kept(machine):
    result = machine.python("with gpufl.capture(output=OUT): start(); launch('k', ms=50); 1 / 0")
    assert result.err.endswith("ZeroDivisionError: division by zero\n")
    assert (result.summary["complete"], result.column("launches")) == (True, {"k": 1})


def test_capture_does_not_start_cuda(machine):
    result = machine.python("""
        with gpufl.capture("pcsampling", OUT):
            pass
        print(library().cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
    """)
    assert result.ok().out == "3\n"
    assert not result.summary["complete"]


def test_cuda_started_by_another_thread_while_cupti_loads_is_armed(machine):
    program = """
        import threading
        made = []
        threading.Timer(0.5, lambda: made.append(start())).start()
        with gpufl.capture("pcsampling", OUT):
            use(made[0]); launch("k", ms=1)
    """
    result = machine.python(program, FAKE_DELAY="cuptiGetVersion=2000").whole()
    assert result.column("samples") == {"k": 10_000}
    assert result.summary["processes"][0]["readiness"]["from_first_kernel"] is None


def test_launches_go_on_while_an_interrupted_capture_waits_for_the_gpu(machine):
    program = """
        import contextlib, os, time
        start()
        with contextlib.suppress(KeyboardInterrupt), gpufl.capture("pcsampling"):
            launch("slow", ms=500_000)
            raise KeyboardInterrupt
        launch("next"); print("launched")
    """
    assert machine.python(program).ok().out == "launched\n"


def test_a_nested_capture_is_refused_and_the_outer_one_goes_on(machine):
    result = machine.python("""
        with gpufl.capture(output=OUT):
            start(); launch("k")
            try:
                with gpufl.capture():
                    pass
            except gpufl.NotReadyError as error:
                print(error.reason)
            launch("k")
    """).whole()
    assert (result.out, result.column("launches")) == ("capture_active\n", {"k": 2})
    assert list(machine.folder.glob("gpufl-*")) == []


def test_capture_under_the_launcher_is_refused(machine):
    result = machine.launch("import gpufl\nwith gpufl.capture(): pass")
    assert "NotReadyError: capture_active" in result.err


def test_a_forked_child_starts_idle_and_leaves_the_parents_file_alone(machine):
    result = machine.python("""
        import os, sys
        from gpufl.record import native
        with gpufl.capture(output=OUT):
            start(); launch("k", 5)
            if os.fork() == 0:
                sys.exit(10 + native.library().gpufl_state())
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            launch("k", 2)
    """).whole()
    assert (result.out, result.column("launches")) == ("10\n", {"k": 7})


def test_a_capture_left_open_is_closed_at_exit(machine):
    result = machine.python("gpufl.capture(output=OUT).__enter__(); start(); launch('k', ms=20)")
    assert result.whole().column("launches") == {"k": 1}


def test_a_later_capture_may_drop_sass_metrics_but_not_add_them(machine):
    program = """
        start()
        for metrics in {}:
            with gpufl.capture("sass", sass_metrics=metrics, memory_metrics=False) as capture:
                launch("k")
            print(list(capture.result.summary()["kernels"][0]["metrics"]))
    """
    more = "thread_inst_executed_pred_on"
    assert machine.python(program.format([more, ""])).ok().out == f"['{more}']\n[]\n"
    assert "NotReadyError: metric_unavailable" in machine.python(program.format(["", more])).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"passes": "all"}, "cannot share a run"),
        ({"passes": ["sass", "kernel"]}, "cannot share a run"),
        ({"passes": []}, "Unknown pass"),
        ({"passes": "sass", "kernel": re.compile("k")}, "as a str"),
        ({"passes": None}, "Unknown pass"),
        ({"launch_count": 2}, "applies only to the sass pass"),
        ({"passes": "sass", "launch_count": 1.5}, "whole number"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, words):
    with pytest.raises(gpufl.UsageError, match=words):
        gpufl.capture(**arguments)


def test_the_result_is_not_there_before_the_end():
    with pytest.raises(gpufl.UsageError, match="after the `with` block"):
        _ = gpufl.capture().result


def test_not_ready_error_crosses_to_another_process():
    error = pickle.loads(pickle.dumps(gpufl.NotReadyError("init_timeout", "slow")))
    assert (error.reason, str(error)) == ("init_timeout", "init_timeout: slow")


def test_leaving_waits_for_a_kernel_on_a_second_device(machine):
    program = """
        first = start(0); start(1)
        with gpufl.capture(output=OUT):
            launch("k", ms=400, stream=new_stream()); use(first)
    """
    result = machine.python(program, FAKE_DEVICES=2).whole()
    (row,) = result.capture.kernels.to_pylist()
    assert (row["device"], row["end_ns"] - row["start_ns"] >= 4e8) == (1, True)
