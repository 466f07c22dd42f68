import os
import re
import subprocess

from support.machine import Job
from tools.monitor.watching import watch


def test_off_a_terminal_it_prints_plain_snapshots(machine, board):
    board.set(utilization=97, memory_used=61440, power=690, throttle_reasons=0x44, no_nvlink=1)
    board.set(odd_name=1)
    printed = machine.gpufl("monitor", "--interval", 0.2, "--duration", 1, FORCE_COLOR=1).ok().out
    assert printed.replace("\n", "").isprintable()
    assert 2 <= len(re.findall(r"(?m)^\d{4}-.*Z$", printed)) <= 6
    assert re.search(r"97% +60.0/80 GiB +690/700 W +30 C +345 MHz +HW thermal, power cap", printed)
    assert "PCIe TX" in printed
    assert "NVLink" not in printed


def test_a_snapshot_explains_an_xid(machine, board):
    with watch(machine, "--interval", 0.1) as job:
        job.line()
        board.xid(79)
        line = next(line for line in job.process.stdout if "Xid" in line)
    assert "GPU 0 Xid 79 (hardware): the GPU fell off the PCIe bus. Restart the host." in line


def test_a_process_has_its_user_and_its_command_made_harmless(machine, board):
    command = [*machine.program("start(); print(flush=True); time.sleep(99)"), "\x1b[2J", "界"]
    with Job(command, None, machine.folder, machine.environment()) as job:
        job.line()
        board.set(process=job.process.pid)
        printed = machine.gpufl("monitor", "--once", LC_ALL="C").ok().out
    user = subprocess.check_output(["id", "-un"], text=True).strip()
    assert re.search(rf"0 +{job.process.pid} +{user[:9]}\S* +512 MiB +python\S* /", printed)
    assert printed.isascii()
    assert "\x1b" not in printed


def test_a_pid_of_another_namespace_is_not_pinned_on_a_bystander(machine, board):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        board.set(process=bystander.pid, processes=1)
        *_, larger, smaller = machine.gpufl("monitor", "--once").ok().out.splitlines()
    assert larger.split(maxsplit=4) == [
        "0",
        str(bystander.pid),
        "512",
        "MiB",
        "(not visible from here)",
    ]
    assert "5000000" in smaller


def test_a_process_of_a_mig_instance_is_listed_once(machine, board):
    board.set(processes=1)
    printed = machine.gpufl("monitor", "--once", FAKE_MIG=0).ok().out
    assert re.findall(r"(.*?) +5000000", printed) == ["0 MIG 1/0"]


def test_a_process_list_that_fails_costs_nothing_else(machine, board):
    board.set(process=os.getpid(), nvmlDeviceGetComputeRunningProcesses_v3=13)
    result = machine.gpufl("monitor", "--once").ok()
    assert ("70/700 W" in result.out, "PID" in result.out, result.err) == (True, False, "")
