import re
import subprocess

import pytest
from support.machine import Job
from tools.monitor.watching import fetch, rows_of, served_url, watch

from gpufl.model.series import GPM

OWN_GPU = ("--device", 0)


def test_a_row_agrees_with_nvidia_smi(machine):
    (row,) = rows_of(machine, *OWN_GPU, "--once", "--series", "all")
    print(row)
    fields = "index,name,memory.used,memory.free,enforced.power.limit,temperature.gpu,clocks.mem"
    query = ["nvidia-smi", "-i", row["uuid"], f"--query-gpu={fields}"]
    printed = subprocess.check_output([*query, "--format=csv,noheader,nounits"], text=True)
    index, name, *figures = printed.strip().split(", ")
    used, free, limit, temperature, clock = map(float, figures)
    assert (row["gpu"], row["name"], row["error"], row["xids"]) == (int(index), name, None, [])
    assert (row["memory_used"], row["memory_free"]) == pytest.approx((used, free), abs=64)
    assert (row["power_limit"], row["memory_clock"]) == (limit, clock)
    assert row["temperature"] == pytest.approx(temperature, abs=5)
    assert 10 < row["power"] < 1.2 * limit
    assert None not in [row[name] for name in (*GPM, "pcie_tx", "pcie_rx", "energy")]


def test_one_busy_sm_is_full_utilization_and_next_to_no_activity(machine):
    spin = "start(); launch('k', ms=6000, grid=(1, 1, 1)); print(flush=True); sync()"
    with Job(machine.program(spin), None, machine.folder, machine.environment()) as job:
        job.line()
        options = ["--series", "utilization,gpm", "--interval", 0.5, "--duration", 1.5]
        row = rows_of(machine, *OWN_GPU, *options)[-1]
        print(row, machine.gpufl("monitor", "--once", "--series", "all").ok().out, sep="\n")
        job.result().ok()  # the kernel ends by itself
    assert row["utilization"] >= 95
    assert 0.3 < row["sm_active"] < 3
    assert row["tensor_active"] < 1


def test_metrics_are_served_on_loopback(machine):
    with watch(machine, "--prometheus", 0, "--series", "all") as job:
        url = served_url(job)
        text = fetch(url)
        job.process.terminate()
        job.result().ok()
    assert url.startswith("http://127.0.0.1:")
    for name in ("DEV_GPU_UTIL", "DEV_XID_ERRORS", "PROF_SM_ACTIVE", "PROF_PCIE_RX_BYTES"):
        assert re.search(rf'(?m)^DCGM_FI_{name}{{.*UUID="GPU-.*device="nvidia\d+"', text), text
