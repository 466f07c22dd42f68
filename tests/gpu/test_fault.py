"""Each raises an Xid in the system log, so they run only with GPU_CHECK_FAULT=1. Run one, alone."""

import json
import os
import shutil

import pytest
from scenarios.endings import DeviceFault
from support.machine import GPUFL
from tools.monitor.watching import watch

pytestmark = pytest.mark.skipif(
    not os.environ.get("GPU_CHECK_FAULT"), reason="set GPU_CHECK_FAULT=1"
)


class TestOnHardware(DeviceFault):
    pass


def test_a_triggered_xid_is_in_the_capture_and_in_the_monitor(machine):
    load = [*GPUFL, "load", "--regimes", "bandwidth", "--phase", "1", "--idle", "0.5"]
    load += ["--trigger-xid", "--after-xid", "exit", "--xid-linger", "1"]
    with watch(machine, "--format", "jsonl", "--interval", 0.5) as monitor:
        monitor.line()
        result = machine.launch(load, "--telemetry=default,gpm")
        monitor.process.terminate()
        rows = list(map(json.loads, monitor.result().out.splitlines()))
    print(result.out, result.err, result.summary["xids"], [row["xids"] for row in rows], sep="\n")
    if keep := os.environ.get("GPU_CHECK_KEEP"):
        shutil.copytree(result.path, f"{keep}/xid")
    xid = next(each for each in result.summary["xids"] if each["code"] == 31)
    assert (result.status, xid["exit_status"], xid["side"], xid["device"]) == (
        137,
        137,
        "application",
        0,
    )
    assert xid["last_kernels"][0]["name"].startswith("fault")
    assert "Xid 31 on this GPU during the run" in result.err
    assert result.summary["telemetry"][0]["series"]["dram_active"]["max"] > 70
    assert [row for row in rows if 31 in row["xids"]]
