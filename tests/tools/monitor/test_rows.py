import csv
import fcntl
import io
import json
import signal
import struct
import termios
from datetime import datetime

import pytest
from support.machine import Job, eventually
from tools.monitor.watching import MONITOR, row_where, rows_of, watch

from gpufl.model.series import DEFAULT, GPM

FAST = ("--format", "jsonl", "--interval", 0.12)
IDENTITY = ["time", "time_ns", "gpu", "cuda_device", "uuid", "name"]


def test_a_row_is_flat_and_by_default_makes_no_gpm_call(machine, board):
    board.set(1, power=412.5, throttle_reasons=4)
    first, second = rows_of(machine, "--once", FAKE_DEVICES=2)
    assert list(first) == [*IDENTITY, *DEFAULT, "xids", "error"]
    assert [second[key] for key in ("gpu", "power", "throttle_reasons")] == [1, 412.5, 4]
    assert (first["xids"], first["error"], first["nvlink_tx"]) == ([], None, 0)
    written = datetime.strptime(second["time"], "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    assert written == pytest.approx(first["time_ns"] / 1e9, abs=0.002)
    assert board.calls("nvmlGpm") == []


def test_one_tick_already_has_gpm_values_and_what_is_missing_is_null(machine, board):
    board.set(0, gpm_2=0.76, gpm_5="nan")
    board.set(1, no_gpm=1)
    options = ["--once", "--format", "jsonl", "--series", "gpm"]
    result = machine.gpufl("monitor", *options, FAKE_DEVICES=2).ok()
    has, lacks = map(json.loads, result.out.splitlines())
    assert (has["sm_active"], has["tensor_active"]) == (0.76, None)
    assert [lacks[key] for key in (*GPM, "error")] == [None] * 5
    assert result.err == ""


def test_csv_has_one_header_and_leaves_null_empty(machine, board):
    board.set(no_nvlink=1, odd_name=1)
    options = ["--format", "CSV", "--series", "power,nvlink_tx", "--interval", 0.2]
    printed = machine.gpufl("monitor", *options, "--duration", 1).ok().out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert 2 <= len(rows) <= 6
    assert list(rows[0]) == [*IDENTITY, "power", "nvlink_tx", "xids", "error"]
    assert {(row["power"], row["nvlink_tx"], row["name"]) for row in rows} == {
        ("70.0", "", '[red]"G,\\x1b[2J\\n界')
    }


def test_xids_come_once_in_the_row_of_their_gpu(machine, board):
    board.set(0, no_xids=1)
    with watch(machine, *FAST, FAKE_DEVICES=3) as job:
        assert json.loads(job.line())["xids"] is None
        board.xid(31, card=2)
        row = row_where(job, lambda row: row["xids"])
        assert (row["gpu"], row["xids"]) == (2, [31])
        assert row_where(job, lambda row: row["gpu"] == 2)["xids"] == []
        assert "Xids cannot be heard on GPU 0 (Not Supported)" in job.err


def test_a_failure_costs_only_its_series_and_is_told_once(machine, board):
    with watch(machine, *FAST, FAKE_DEVICES=2) as job:
        job.line()
        board.set(0, nvmlDeviceGetPowerUsage=999)
        board.set(1, lost=1)
        for _ in range(3):
            failing = row_where(job, lambda row: row["gpu"] == 0 and row["error"])
            lost = row_where(job, lambda row: row["gpu"] == 1 and row["utilization"] is None)
        assert [name for name in DEFAULT if failing[name] is None] == ["power"]
        assert {lost[name] for name in DEFAULT} == {None}
        assert lost["error"] == "GPU is lost"
        assert job.err.count("GPU 0: Unknown Error. There is no value for power.") == 1
        assert job.err.count("GPU 1: GPU is lost.") == 1
        board.set(1, lost=0)
        assert row_where(job, lambda row: row["gpu"] == 1 and not row["error"])["power"] == 70


def test_a_gpu_that_hangs_holds_up_neither_the_others_nor_the_end(machine, board):
    with watch(machine, *FAST, FAKE_DEVICES=2) as job:
        job.line()
        board.set(0, hang=600_000)
        assert row_where(job, lambda row: row["error"])["error"] == "GPU does not answer"
        assert json.loads(job.line())["temperature"] == 31
        job.process.terminate()
        job.result().ok()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_cleanly_and_frees_the_gpm_samples(machine, board, number):
    command = ["env", "--default-signal", *MONITOR, "--format=csv", "--series=gpm", "--interval=99"]
    with Job(command, None, machine.folder, machine.environment()) as job:
        job.line()
        job.process.send_signal(number)
        assert job.result().ok().err == ""
    assert len(board.calls("nvmlGpmSampleFree")) == len(board.calls("nvmlGpmSampleAlloc")) == 2


def test_under_nohup_a_hangup_does_not_end_it(machine):
    with Job(["nohup", *MONITOR, *FAST], None, machine.folder, machine.environment()) as job:
        began = json.loads(job.line())["time_ns"]
        job.process.send_signal(signal.SIGHUP)
        assert row_where(job, lambda row: row["time_ns"] > began + 1e9)


def test_it_ends_quietly_when_its_reader_does(machine):
    with watch(machine, *FAST) as job:
        job.line()
        job.process.stdout.close()
        assert (job.process.wait(), job.err) == (0, "")


def test_a_signal_ends_it_while_its_reader_is_stuck(machine):
    with watch(machine, *FAST, FAKE_DEVICES=16) as job:
        pipe = job.process.stdout
        room = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        eventually(lambda: fcntl.ioctl(pipe, termios.FIONREAD, b"    ") == struct.pack("i", room))
        job.process.terminate()
        assert job.process.wait(30) == 0


def test_a_full_disk_is_an_error(machine):
    result = machine.run(["sh", "-c", '"$@" >/dev/full', "sh", *MONITOR, *FAST])
    assert result.status == 1
    assert "No space left" in result.err
