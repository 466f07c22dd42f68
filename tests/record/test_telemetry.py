import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.machine import ONE_KERNEL, eventually

import gpufl
from gpufl.format.telemetry_file import read_telemetry
from gpufl.model.series import DEFAULT, GPM

WORK = "start({}); launch('gemm', 5, ms=100); sync()"
HELD = ONE_KERNEL + "say('up'); await_file('go'); launch('late', ms=300); sync()"
REVERSED = {"FAKE_DEVICES": 2, "FAKE_FASTEST": "1,0"}


def recorded(result):
    table = result.capture.telemetry
    return tuple(n for n in (*DEFAULT, *GPM) if table[n].null_count < table.num_rows)


def sampler_of(job):
    children = psutil.Process(job.process.pid).children()
    (only,) = (each for each in children if os.getsid(each.pid) == each.pid)
    return only


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def go_on(machine, job):
    (machine.folder / "go").touch()
    return job.result()


def test_the_bare_option_leaves_the_command_alone_and_makes_no_gpm_call(machine, board):
    command = [*machine.program(WORK.format(0) + "; import sys; say(*sys.argv[1:])"), "--telemetry"]
    result = machine.launch(command, "--telemetry").whole()
    assert (result.out, recorded(result)) == ("--telemetry\n", DEFAULT)
    assert result.summary["command"] == command
    assert board.calls("nvmlDeviceGetPowerUsage")
    assert not board.calls("nvmlGpm")


def test_only_the_series_that_are_named_are_asked_for(machine, board):
    result = machine.launch(
        WORK.format(0), "--telemetry=Power", "--telemetry=tensor-active"
    ).whole()
    assert recorded(result) == ("power", "tensor_active")
    assert not board.calls("nvmlDeviceGetClockInfo")
    assert result.summary["telemetry"][0]["series"]["tensor_active"]["max"] == pytest.approx(
        95, 0.02
    )


def test_a_plain_launch_samples_nothing(machine, board):
    result = machine.launch(ONE_KERNEL).whole()
    assert result.capture.telemetry.num_rows == 0
    assert board.calls("nvmlEventSetWait")
    assert not board.calls("nvmlGpm") + board.calls("nvmlDeviceGetPower")


@pytest.mark.parametrize(
    ("variables", "ordinal", "card"),
    [({}, 0, 1), ({}, 1, 0), ({"CUDA_VISIBLE_DEVICES": "1"}, 0, 0)],
)
def test_the_samples_are_of_the_card_that_did_the_work(machine, board, variables, ordinal, card):
    result = machine.launch(
        WORK.format(ordinal), "--telemetry=all", **REVERSED, **variables
    ).whole()
    (entry,) = result.summary["telemetry"]
    assert (entry["device"], entry["gpu"]) == (ordinal, card)
    assert entry["series"]["temperature"]["max"] == 30 + card
    assert entry["series"]["tensor_active"]["max"] > 90
    assert set(result.capture.telemetry["gpu"].to_pylist()) == {card}


def test_a_hidden_gpu_gets_no_gpm_call(machine, board):
    board.set(1, nvmlGpmSampleGet=999)
    result = machine.launch(
        WORK.format(0), "--telemetry=gpm", FAKE_DEVICES=2, CUDA_VISIBLE_DEVICES=0
    )
    assert result.whole().capture._stored.runs[0].telemetry_file.troubles == []


def test_a_program_that_picks_a_hidden_gpu_is_told_why_it_has_no_telemetry(machine):
    program = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'; " + ONE_KERNEL
    result = machine.launch(program, "--telemetry", FAKE_DEVICES=2, CUDA_VISIBLE_DEVICES=0).ok()
    assert not result.summary["complete"]
    assert "A GPU that did work has no telemetry" in result.warnings


def test_a_mig_instance_has_its_own_memory_and_the_sensors_of_its_card(machine, board):
    result = machine.launch(WORK.format(0), "--telemetry=all", FAKE_MIG=0).whole()
    (entry,) = result.summary["telemetry"]
    series = {name: found and found["max"] for name, found in entry["series"].items()}
    assert entry["uuid"].startswith("MIG-")
    assert (series["utilization"], series["temperature"]) == (None, 30)
    assert series["memory_used"] + series["memory_free"] == 40_960 - 480
    assert series["tensor_active"] > 90


def test_a_gpu_without_gpm_is_asked_once_and_has_nulls_with_no_warning(machine, board):
    board.set(no_gpm=1)
    result = machine.launch(WORK.format(0), "--telemetry=default,gpm").whole()
    assert (recorded(result), result.summary["warnings"]) == (DEFAULT, [])
    assert len(board.calls("nvmlGpmSampleGet")) == 1
    assert "Not available: sm_active, tensor_active" in machine.gpufl("report", result.path).out


def test_a_failing_query_costs_only_its_series(machine, board):
    board.set(nvmlDeviceGetPowerUsage=999, gpm_2="nan")
    result = machine.launch(WORK.format(0), "--telemetry=default,gpm").whole()
    assert {*DEFAULT, *GPM} - set(recorded(result)) == {"power", "sm_active"}
    assert "could not be read: Unknown Error" in result.warnings


def test_a_gpu_that_is_lost_keeps_its_earlier_samples_and_its_xid(machine, board):
    with machine.start(HELD, "--telemetry") as job:
        job.line()
        board.xid(79)
        board.set(lost=1)
        result = go_on(machine, job).ok()
    power = result.capture.telemetry["power"].to_pylist()
    assert (power[0], power[-1]) == (70, None)
    assert "GPU is lost" in result.warnings
    (xid,) = result.summary["xids"]
    assert (xid["code"], xid["side"]) == (79, "hardware")


def test_nvml_that_hangs_does_not_hold_the_launcher(machine, board):
    with machine.start(HELD, "--telemetry") as job:
        job.line()
        sampler = sampler_of(job)
        board.set(hang=600_000)
        result = go_on(machine, job).ok()
    assert result.column("launches") == {"k": 1, "late": 1}
    assert "GPU does not answer" in result.warnings
    assert has_ended(sampler)


@pytest.mark.parametrize(("options", "complete"), [(["--telemetry"], False), ([], True)])
def test_a_sampler_that_dies_costs_the_job_nothing_and_is_reported(machine, options, complete):
    with machine.start(HELD, *options) as job:
        job.line()
        sampler_of(job).kill()
        result = go_on(machine, job).ok()
    assert result.column("launches") == {"k": 1, "late": 1}
    assert (result.summary["complete"], result.summary["xids"]) == (complete, None)
    assert "ends early" in result.warnings


def test_the_sampler_outlasts_a_signal_to_every_process_and_not_its_launcher(machine):
    with machine.start(HELD, "--telemetry") as job:
        job.line()
        sampler = sampler_of(job)
        sampler.terminate()
        time.sleep(0.3)
        assert not has_ended(sampler)
        job.process.kill()
        eventually(lambda: has_ended(sampler))
    assert gpufl.open(job.path)._stored.runs[0].telemetry_file.closed


def test_a_killed_python_whose_forked_child_lives_leaves_no_sampler(machine):
    program = """
        import psutil
        with gpufl.capture(output=OUT, telemetry=True):
            say(psutil.Process().children()[0].pid)
            if not os.fork():
                os.close(1); os.close(2); await_file("go"); os._exit(0)
            os.kill(os.getpid(), 9)
    """
    result = machine.python(program)
    try:
        assert result.status == -signal.SIGKILL
        eventually(
            lambda: result.capture and gpufl.open(result.path)._stored.runs[0].telemetry_file.closed
        )
    finally:
        (machine.folder / "go").touch()


@pytest.mark.parametrize("options", [[], ["--strict"]])
def test_without_nvml_the_target_runs_and_the_capture_says_what_it_lacks(machine, options):
    result = machine.launch(ONE_KERNEL, "--telemetry", *options, FAKE_FAIL="nvmlInitWithFlags=9")
    assert result.status == (125 if options else 0)
    assert result.err.index("runs without telemetry") < result.err.index("Capture INCOMPLETE")
    assert "The telemetry is missing. NVML cannot start (Driver Not Loaded)" in result.warnings
    assert result.column("launches") == {"k": 1}


def test_without_nvml_a_plain_launch_says_nothing_and_claims_nothing(machine):
    result = machine.launch(ONE_KERNEL, FAKE_FAIL="nvmlInitWithFlags=9").whole()
    assert (result.summary["warnings"], result.summary["xids"]) == ([], None)
    assert "Xid" not in result.err


def test_without_nvml_python_raises_before_the_block_and_leaves_nothing(machine):
    program = """
        try:
            with gpufl.capture(output=OUT, telemetry=True):
                say("ran")
        except gpufl.NotReadyError as error:
            say(error.reason, os.path.exists(OUT))
    """
    done = machine.python(program, FAKE_FAIL="nvmlInitWithFlags=9").ok()
    assert done.out == "nvml_unavailable False\n"


def test_a_slow_nvml_holds_a_plain_launch_only_briefly_and_nothing_is_claimed(machine):
    program = ONE_KERNEL + "say(time.time_ns()); time.sleep(5)"
    result = machine.launch(program, FAKE_DELAY="nvmlInitWithFlags=5000").whole()
    assert int(result.out) < result.capture._stored.tracks[0].began_ns
    assert (result.summary["warnings"], result.summary["xids"]) == ([], None)


def test_a_fault_from_before_the_listener_is_not_missed_silently(machine):
    program = """
        start(); launch("fault"); library().cuCtxSynchronize()
        folder = os.environ["GPUFL_OUTPUT"]
        while not any(name.endswith(".telemetry") for name in os.listdir(folder)):
            time.sleep(0.05)
        time.sleep(0.3)
    """
    result = machine.launch(program, FAKE_DELAY="nvmlInitWithFlags=3500").ok()
    assert "had a device fault" in result.warnings
    assert "Look for one in `dmesg`" in result.warnings
    assert result.summary["xids"] is None


def test_python_s_own_start_does_not_count_against_nvml(machine):
    program = """
        from gpufl.record import telemetry
        from gpufl.record.output import Output
        from pathlib import Path
        telemetry._BOOT = "import time; time.sleep(2.1); " + telemetry._BOOT
        output = Output(Path(OUT), [["kernel"]])
        recorder = telemetry.TelemetryRecorder(telemetry.TelemetryPlan(), output, 0)
        recorder.await_start(); say(output.runs[0]["telemetry"].get("started")); recorder.stop()
    """
    assert machine.python(program).ok().out == "True\n"


def test_the_first_kernel_waits_for_the_listener_and_the_program_s_start_does_not(machine):
    # The range is on record from before the wait, and is no work on the GPU.
    program = "say(time.time_ns()); import gpufl\nwith gpufl.range('all'): " + ONE_KERNEL
    result = machine.launch(program, FAKE_DELAY="nvmlInitWithFlags=900").whole()
    first_kernel = result.capture.kernels["start_ns"][0].as_py()
    assert int(result.out) < result.capture._stored.tracks[0].began_ns < first_kernel
    assert (result.summary["warnings"], result.summary["xids"]) == ([], [])


def test_only_the_first_run_is_sampled_and_every_run_hears_xids(machine):
    result = machine.launch(WORK.format(0), "--pass=all", "--telemetry=power").whole()
    runs = json.loads((result.path / "manifest.json").read_text())["runs"]
    assert [run["telemetry"] for run in runs] == [
        {"series": ["power"], "started": True},
        {"series": [], "started": True},
        {"series": [], "started": True},
    ]
    assert ([each["over"] for each in result.summary["telemetry"]], result.summary["xids"]) == (
        ["work"],
        [],
    )


def test_the_listener_is_forked_from_a_lone_thread_and_repeats_no_output(machine):
    program = f"""
        from gpufl.cli import main
        import threading
        threads = []
        os.register_at_fork(before=lambda: threads.append(threading.active_count()))
        print("buffered")
        main(["launch", "-q", "--pass=all", "-o", OUT, *{machine.program(ONE_KERNEL)}])
        print(threads)
    """
    assert machine.python(program, PYTHONUNBUFFERED="").whole().out == "buffered\n[1, 1, 1]\n"


def test_the_listener_keeps_no_descriptor_of_the_launcher(machine):
    with machine.start(HELD) as job:
        job.line()
        launchers, listeners = (
            {os.readlink(file) for file in Path(f"/proc/{pid}/fd").iterdir()}
            for pid in (job.process.pid, sampler_of(job).pid)
        )
        go_on(machine, job).whole()
    assert launchers & listeners == {os.devnull}


def test_a_run_without_times_is_summarized_as_a_whole(machine):
    result = machine.launch(WORK.format(0), "--pass=pcsampling", "--telemetry=power").whole()
    assert [each["over"] for each in result.summary["telemetry"]] == ["run"]


def test_a_size_limit_thins_the_samples_and_does_not_end_them(machine):
    program = """
        from gpufl.record.output import Output
        from gpufl.record.settings import TelemetryPlan
        from gpufl.record.telemetry import TelemetryRecorder
        from pathlib import Path
        output = Output(Path(OUT), [["kernel"]])
        recorder = TelemetryRecorder(TelemetryPlan(("power",), 0.01, 2000), output, 0)
        recorder.await_start(); time.sleep(2); recorder.stop(); output.save()
    """
    path = machine.python(program).ok().path
    (file,) = path.glob("*.telemetry")
    times = read_telemetry(file).rows["time_ns"]
    assert file.stat().st_size < 2100  # against 7,200 bytes of rows at the full rate
    assert times[-2] - times[0] > 1e9


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--telemetry=powr"], "Choose from utilization"),
        (["--telemetry="], "Unknown series ''"),
        (["--telemetry", "gpm,power"], "Write --telemetry=gpm,power"),
        (["--telemetry-interval=1"], "needs --telemetry"),
        *(
            (["--telemetry", f"--telemetry-interval={bad}"], "from 0.01")
            for bad in ("0", "nan", "1s")
        ),
    ],
)
def test_bad_options_are_refused_before_the_target_runs(machine, options, remedy):
    assert remedy in machine.launch("say('ran')", *options).refused().err


@pytest.mark.parametrize("given", [{"telemetry": 5}, {"telemetry": []}, {"telemetry_interval": 1}])
def test_bad_arguments_are_refused_by_capture(given):
    with pytest.raises(gpufl.UsageError):
        gpufl.capture(**given)


def test_a_launch_that_captured_nothing_leaves_no_directory(machine):
    machine.gpufl("launch", "--telemetry", sys.executable, "-c", "pass").ok()
    assert not [name for name in os.listdir(machine.folder) if name.startswith("gpufl-")]


@pytest.mark.parametrize("old_driver", [0, 1])
def test_pcie_rates_come_right_from_counters_that_wrap_and_without_them(machine, board, old_driver):
    board.set(no_pcie_counters=old_driver)
    now, seconds = time.time_ns(), 200
    transfers = (
        f"0 {kind} {now} {now + seconds * 10**9} {rate * seconds * 10**9}\n"
        for kind, rate in (("upload", 50), ("download", 3))
    )
    (board.folder / "work").write_text("".join(transfers))
    program = ONE_KERNEL + "time.sleep(0.5)"
    table = (
        machine.launch(program, "--telemetry=pcie", "--telemetry-interval=.03")
        .whole()
        .capture.telemetry
    )
    assert table["pcie_rx"].to_pylist() == pytest.approx([50e9] * table.num_rows, rel=0.001)
    assert table["pcie_tx"].to_pylist() == pytest.approx([3e9] * table.num_rows, rel=0.001)
    slow_ones = len(board.calls("nvmlDeviceGetPcieThroughput")) // 2
    assert (slow_ones == table.num_rows) == bool(old_driver)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_the_sampler_ends_does_not_cost_the_summary(machine, board, number):
    program = ONE_KERNEL + "say(os.getpid()); await_file('go'); raise SystemExit(3)"
    with machine.start(program, "--telemetry") as job:
        target = psutil.Process(int(job.line()))
        board.set(hang=100)  # so that its last sample takes over a second
        (machine.folder / "go").touch()
        eventually(lambda: not target.is_running())
        time.sleep(0.1)
        job.process.send_signal(number)
        result = job.result()
    assert (result.status, result.summary["complete"]) == (3, True)
    assert "Capture complete" in result.err


def test_nvml_that_never_starts_is_given_up_and_named(machine):
    result = machine.launch(ONE_KERNEL, FAKE_DELAY="nvmlInitWithFlags=600000").whole()
    assert "The record of Xids is missing. NVML did not answer in time" in result.err
    assert (result.summary["xids"], list(result.path.glob("*.telemetry"))) == (None, [])


def test_a_sampler_that_is_stuck_in_nvml_does_not_outlive_a_killed_launcher(machine):
    with machine.start(HELD, FAKE_DELAY="nvmlInitWithFlags=600000") as job:
        job.line()
        sampler = sampler_of(job)
        job.process.kill()
        eventually(lambda: has_ended(sampler))


def test_a_stopped_launcher_does_not_hold_cuinit_for_long(machine):
    with machine.start("say('up'); await_file('go'); init(); say('began')") as job:
        job.line()
        job.process.send_signal(signal.SIGSTOP)
        began = time.monotonic()
        (machine.folder / "go").touch()
        assert job.line() == "began"
        assert time.monotonic() - began < 25  # the wait for a failure's verdict is 30 s
