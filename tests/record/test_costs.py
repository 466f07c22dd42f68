"""What only the stand-ins can show of --exclusive, --light and --detach-cupti."""

import time

import pytest
from scenarios.recorded_memory import RecordedMemory
from support.machine import ONE_KERNEL

CUPTI = "cupti = ctypes.CDLL('libcupti.so.13')\n"
SUBSCRIBE = "cupti.cuptiSubscribe(byref(c_void_p()), ctypes.CFUNCTYPE(None)(print), None)"


def another_tool(fakes):
    return f"cupti = ctypes.CDLL('{fakes}/cupti13/libcupti.so.13'); {SUBSCRIBE}"


@pytest.mark.parametrize("detach", [False, True])
def test_cupti_is_detached_after_a_capture_only_on_request(machine, detach):
    result = machine.python(f"""
        with gpufl.capture(output=OUT, detach_cupti={detach}):
            start(); launch("k", ms=5)
        time.sleep(0.25); launch("k")
        say(ctypes.CDLL("libcupti.so.13").fake_attached())
    """).whole()
    assert (result.out, result.summary["warnings"]) == (f"{int(not detach)}\n", [])


def test_no_hook_is_taken_off_a_call_that_is_under_way(machine):
    program = "start(); launch('k'); launch('slow', ms=1200, stream=new_stream()); sync()"
    machine.launch(program, "--duration", "0.3", "--every", "60").whole()


@pytest.mark.parametrize("window", ["--paused", "--delay 60"])
def test_launches_have_no_hook_before_the_first_window(machine, window):
    program = f"start(); launch('k'); {CUPTI}say(cupti.fake_is_launch_hooked())"
    assert machine.launch(program, *window.split()).ok().out == "0\n"


@pytest.mark.parametrize("window", ["--duration 0.1", "--paused"])
def test_cupti_stays_detached_outside_windows_and_at_exit(machine, window):
    program = f"""start(); launch('k'); {CUPTI}
while cupti.fake_attached():
    launch("k"); time.sleep(0.01)
for _ in range(40):
    launch("k"); time.sleep(0.01)
say(cupti.fake_attached())
"""
    result = machine.launch(program, *window.split(), "--detach-cupti").ok()
    assert (result.out, result.process["end"]) == ("0\n", "clean")
    assert "stayed attached" not in result.warnings


def test_cupti_is_not_detached_under_another_tool_and_calls_are_still_recorded(machine, fakes):
    result = machine.python(f"""
        start(); {another_tool(fakes)}
        with gpufl.capture(output=OUT, detach_cupti=True, exclusive=True):
            launch("k", 2)
        say(cupti.fake_attached())
    """).whole()
    assert (result.out, result.capture.host_calls.num_rows) == ("1\n", 3)
    assert "stayed attached, and kept slowing launches, since another tool" in result.warnings
    assert "in its slower way, since another tool" in result.warnings


def test_cupti_is_not_detached_if_a_graph_may_have_run_unwatched(machine):
    result = machine.python("""
        start(); replay = graph("node")
        with gpufl.capture():
            launch("k")
        replay(1)
        with gpufl.capture(output=OUT, detach_cupti=True):
            launch("k")
    """).whole()
    assert "an earlier capture had left it so" in result.warnings


@pytest.mark.parametrize(("delay_ms", "refused"), [(700, False), (3200, True)])
def test_cupti_is_not_detached_while_a_cubin_is_being_stored(machine, delay_ms, refused):
    program = f"""
        with gpufl.capture("sass", OUT, detach_cupti=True):
            start(); launch("k")
        {CUPTI}        say(cupti.fake_attached())
    """
    result = machine.python(program, FAKE_DELAY=f"cuptiGetCubinCrc={delay_ms}").whole()
    assert result.out == f"{int(refused)}\n"
    assert ("since cubins were still being stored" in result.warnings) == refused


def test_a_refusal_by_cupti_to_detach_is_a_caution(machine):
    program = "with gpufl.capture(output=OUT, detach_cupti=True): start(); launch('k')"
    result = machine.python(program, FAKE_FAIL="cuptiFinalize=999").whole()
    assert "cuptiFinalize failed" in result.warnings


@pytest.mark.parametrize(("options", "result"), [([], 0), (["--exclusive"], 39)])
def test_only_exclusive_keeps_another_tool_from_subscribing(machine, options, result):
    program = f"{ONE_KERNEL}{CUPTI}say({SUBSCRIBE})"
    assert machine.launch(program, *options).whole().out == f"{result}\n"


def test_every_form_of_the_report_marks_a_duty_cycle_as_sampled(machine):
    result = machine.launch(ONE_KERNEL, "--light").whole()
    assert result.summary["sampled"] == {"every_s": 20, "duration_s": 0.2}
    assert "This is a sample of the run" in result.warnings
    forms = ("text", "markdown", "html")
    reports = [machine.gpufl("report", result.path, "--format", form).ok().out for form in forms]
    for report in (result.err, result.capture._repr_html_(), *reports):
        assert "apture complete, SAMPLED for 0.2 s of every 20 s" in report
    assert machine.launch(ONE_KERNEL, "--duration", "5").summary["sampled"] is None


def test_light_is_bounded_and_its_defaults_give_way(machine):
    options = machine.launch(ONE_KERNEL, "--light").whole().process["options"]
    assert (options["max_size"], options["keep_last"]) == (256 << 20, True)
    given = machine.launch(ONE_KERNEL, "--light", "--max-size", "1M", "--every", "5").whole()
    assert given.process["options"]["max_size"] == 1 << 20
    assert "unless --detach-cupti is given" in given.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--every 5", "with --duration"),
        ("--every 1 --duration 1", "more than the 1 seconds"),
        ("--every nan --duration 1", "more than the 1 seconds"),
        ("--every inf --duration 1", "more than the 1 seconds"),
        ("--light --duration 30", "more than the 30 seconds"),
        ("--light --capture-range cuda-profiler-api", "Leave out"),
        ("--detach-cupti", "between windows"),
        ("--detach-cupti --light --pass pcsampling", "that pass alone"),
        ("--detach-cupti --capture-range cuda-profiler-api", "between windows"),
    ],
)
def test_options_that_do_not_go_together_are_refused(machine, options, words):
    assert words in machine.launch(["echo", "ran"], *options.split()).refused().err


def test_stop_ends_a_duty_cycle_and_start_takes_it_up_again(machine):
    program = "start(); say('up')\nwhile not os.path.exists('done'): launch('k'); time.sleep(0.01)"
    with machine.start(program, "--every", "0.3", "--duration", "0.1") as job:
        job.line()
        machine.gpufl("stop", job.path).ok()
        stopped = time.time_ns()
        time.sleep(0.8)
        started = time.time_ns()
        machine.gpufl("start", job.path).ok()
        time.sleep(1)
        (machine.folder / "done").touch()
        openings = [each["start_ns"] for each in job.result().whole().process["windows"]]
    assert not [each for each in openings if stopped < each < started]
    assert sum(each > started for each in openings) >= 2


def test_memory_that_is_freed_while_cupti_is_detached_is_in_no_later_peak(machine):
    program = """
        start(); attached = loaded_cupti().fake_attached
        first = allocate(4 << 20)
        while attached(): launch("k"); time.sleep(0.01)
        call("cuMemFree_v2", first); unseen = allocate(4 << 20)
        while not attached(): time.sleep(0.01)
        time.sleep(0.05); allocate(2 << 20)
    """
    options = "--every 0.6 --duration 0.2 --detach-cupti"
    memory = RecordedMemory(machine.launch(program, *options.split()).whole().path)
    assert (memory.peak("cuda")[0], memory.peaks["cuda", 0].partial) == (4 << 20, True)


def test_memory_that_is_freed_once_another_tool_has_subscribed_is_no_leak(machine):
    program = f"{ONE_KERNEL}{CUPTI}block = allocate(64); {SUBSCRIBE}; call('cuMemFree_v2', block)"
    memory = RecordedMemory(machine.launch(program, "--pass", "memory").whole().path)
    assert {each.reason for each in memory.notes.memory_snapshots} == {"peak"}
