import contextlib

import pytest

from gpufl.device.xid_codes import explain

FAULT = """
    start({device}); launch("early", 50); launch("before", 3); sync(); time.sleep(0.3)
    launch("fault"); library().cuCtxSynchronize()
"""
HELD = """
    start(); launch("first", 2, ms=1); sync(); say("up"); await_file("go")
    time.sleep(0.5); launch("later", ms=1); sync()
"""


def with_xids(machine, post, program=HELD, **variables):
    with machine.start(program, **variables) as job:
        job.line()
        post()
        (machine.folder / "go").touch()
        return job.result()


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("", 0, "exited with status 0"),
        ("raise SystemExit(3)", 3, "exited with status 3"),
        ("os._exit(137)", 137, "left by _exit with status 137"),
        ("os.abort()", 134, "died by SIGABRT; the command exited with status 134"),
    ],
)
def test_a_fault_is_reported_with_the_exit_and_the_last_kernels(
    machine, board, ending, status, words
):
    program = FAULT.format(device=1) + f"    {ending}"
    result = machine.launch(program, FAKE_DEVICES=2, FAKE_FASTEST="1,0")
    (xid,) = result.summary["xids"]
    assert (result.status, xid["exit_status"]) == (status, status)
    assert [xid[key] for key in ("code", "side", "device", "gpu")] == [31, "application", 1, 0]
    assert [tuple(each.values()) for each in xid["last_kernels"]] == [
        ("fault", 1, False),
        ("before", 3, True),
        ("early", 50, True),
    ]
    assert xid["time_ns"] > max(filter(None, result.capture.kernels["end_ns"].to_pylist()))
    for form in ("text", "markdown", "html"):
        report = machine.gpufl("report", result.path, "--format", form).ok().out
        for part in (
            "Xid 31 on this GPU during the run: memory page fault",
            "likely the application",
        ):
            assert part in report
        assert "fault (no times), after before (3 launches)" in report
        assert words in report.replace("`", "")
    assert "Xid 31 on this GPU during the run" in result.err


def test_quiet_still_warns_of_it(machine, board):
    assert "warning: Xid 31 on this GPU" in machine.launch(FAULT.format(device=0), "-q").err


def test_one_in_the_middle_names_only_the_kernels_before_it_and_leaves_the_capture_whole(
    machine, board
):
    result = with_xids(machine, lambda: [board.xid(code) for code in (63, 63, 4242)]).whole()
    remap, unknown = result.summary["xids"]
    assert (remap["code"], remap["count"], remap["side"]) == (63, 2, "hardware")
    assert remap["last_kernels"] == [{"name": "first", "launches": 2, "timed": True}]
    assert (unknown["code"], unknown["side"]) == (4242, "unknown")


def test_those_of_another_gpu_or_of_an_earlier_time_are_not_the_job_s(machine, board):
    board.xid(13)
    result = with_xids(machine, lambda: board.xid(48, card=1), FAKE_DEVICES=2).whole()
    assert (result.summary["xids"], result.summary["warnings"]) == ([], [])


def test_those_of_another_mig_instance_are_not_the_job_s(machine, board):
    def post():
        board.xid(31, instance=2)
        board.xid(13, instance=1)
        board.xid(48)

    result = with_xids(machine, post, FAKE_MIG=0).whole()
    assert [xid["code"] for xid in result.summary["xids"]] == [13, 48]


def test_a_job_that_fails_before_any_work_still_hears_of_the_hardware(machine, board):
    program = "init(); say('up'); await_file('go'); raise SystemExit(1)"
    result = with_xids(machine, lambda: board.xid(119, card=1), program, FAKE_DEVICES=2)
    (xid,) = result.summary["xids"]
    assert (xid["code"], xid["device"], xid["gpu"], xid["last_kernels"]) == (119, None, 1, [])
    assert "Xid 119 on a GPU with no recorded work during the run" in result.err


def test_a_flood_is_bounded_and_hides_no_other_code(machine, board):
    def post():
        for code in [13] * 1500 + [48]:
            board.xid(code)

    program = HELD + "    time.sleep(2)"
    result = with_xids(machine, post, program).whole()
    assert [(xid["code"], xid["count"]) for xid in result.summary["xids"]] == [(13, 1000), (48, 1)]


def test_a_gpu_that_cannot_report_them_gives_null_and_not_none(machine, board):
    board.set(no_xids=1)
    result = machine.launch("start(); launch('k'); sync()").whole()
    assert result.summary["xids"] is None


def test_kernels_from_a_window_long_closed_are_not_blamed(machine, board):
    program = """
        start(); launch("early"); sync(); time.sleep(2.5)
        launch("fault"); library().cuCtxSynchronize()
    """
    result = machine.launch(program, "--duration=2")
    assert (result.column("launches"), result.summary["xids"][0]["last_kernels"]) == (
        {"early": 1},
        None,
    )
    assert "not traced at that time" in result.err


def test_a_fault_that_the_program_swallows_while_paused_is_still_reported(machine, board):
    result = machine.launch(FAULT.format(device=0), "--paused").ok()
    assert [xid["code"] for xid in result.summary["xids"]] == [31]


def test_ranks_that_fail_beside_the_one_that_faulted_do_not_repeat_its_xid(machine, board):
    program = """
        rank = int(os.environ["RANK"]); start(rank); launch("k"); sync(); say("up")
        await_file("go" if rank == 1 else "end")
        if rank == 1:
            launch("fault"); library().cuCtxSynchronize(); open("end", "w").close()
        raise SystemExit(1)
    """
    path = machine.new_path()
    with contextlib.ExitStack() as stack:
        jobs = [
            stack.enter_context(
                machine.start(program, "--job=j", path=path, RANK=rank, FAKE_DEVICES=4)
            )
            for rank in range(3)
        ]
        assert [job.line() for job in jobs] == ["up"] * 3
        board.xid(79, card=3)
        (machine.folder / "go").touch()
        *_, result = [job.result() for job in jobs]
    found = sorted((xid["code"], xid["gpu"], xid["device"]) for xid in result.summary["xids"])
    assert found == [(31, 1, 1), (79, 3, None)]


def test_none_is_not_claimed_for_a_process_that_outlived_the_listener(machine):
    program = """
        if not os.fork():
            os.close(1); os.close(2); start(); launch("k"); sync()
            open("up", "w").close(); await_file("go"); raise SystemExit
        await_file("up")
    """
    try:
        result = machine.launch(program).ok()
        assert (result.column("launches"), result.summary["xids"]) == ({"k": 1}, None)
    finally:
        (machine.folder / "go").touch()


@pytest.mark.parametrize(
    ("codes", "subject", "side", "action"),
    [
        ([46, 109], "timed out", "driver", "Reset"),
        ([62], "halted", "driver", "Reset"),
        ([119, 120], "GSP", "driver", "Reset"),
        ([48, 140, 171, 172], "ECC", "hardware", "Reset"),
        ([92], "ECC", "hardware", "Nothing is needed"),
        ([143], "initialize", "hardware", "Reset"),
        (range(144, 151), "NVLink", "hardware", "dmesg"),
        ([137], "NVLink", "application", "compute-sanitizer"),
        ([154], "recover", "consequence", "nvidia-smi"),
    ],
)
def test_the_codes_that_operators_meet_are_explained(codes, subject, side, action):
    for found in map(explain, codes):
        assert (subject in found.meaning, found.side, action in found.action) == (True, side, True)
