"""A command that a signal ends leaves no draft, and the earlier output whole."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from support.machine import RECORDED

from gpufl.tools.drafts import drafting

# Runs gpufl, and sends it a signal just after a function's first call has returned.
INTERRUPTED = """
import os, pkgutil, signal, sys
from gpufl.cli import main

where, number, setting, *words = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_IGN if setting == "nohup" else signal.SIG_DFL)
if setting == "nfs":
    os.O_TMPFILE = os.O_DIRECTORY  # Opening then fails, as it does on NFS.
owner, name = where.rsplit(".", 1)
original = getattr(pkgutil.resolve_name(owner), name)

def interrupted(*arguments):
    result = original(*arguments)
    os.kill(os.getpid(), int(number))
    return result

setattr(pkgutil.resolve_name(owner), name, interrupted)
sys.exit(main(words))
"""
TABLE = "gpufl.exporters.table_files._write_tables"
REPORT = "gpufl.reporters.json_report.write_json"


def interrupt(folder, where, number, setting, command, *flags):
    for name in ("kernels.csv", "old.json"):
        (folder / name).write_text("earlier")
    words = map(str, (where, int(number), setting, command, RECORDED, *flags))
    command = [sys.executable, "-c", INTERRUPTED, *words]
    status = subprocess.run(command, cwd=folder, stderr=subprocess.DEVNULL).returncode
    return status, {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("where", "number", "setting", "words"),
    [
        (TABLE, signal.SIGTERM, "nfs", "export --format csv -o ."),
        (TABLE, signal.SIGINT, "nfs", "export --format csv -o new/deep"),
        (TABLE, signal.SIGKILL, "local", "export --format csv -o new/deep"),
        (REPORT, signal.SIGHUP, "nfs", "report -o old.json"),
        (REPORT, signal.SIGKILL, "local", "report -o old.json"),
    ],
)
def test_a_signal_while_writing_leaves_everything_as_it_was(
    tmp_path, where, number, setting, words
):
    status, files = interrupt(tmp_path, where, number, setting, *words.split())
    assert status == (130 if number == signal.SIGINT else -number)
    assert files == {"kernels.csv": "earlier", "old.json": "earlier"}


def test_a_signal_while_the_files_take_their_places_waits_for_all(tmp_path):
    words = ("export", "--format", "csv", "-o", ".")
    status, files = interrupt(tmp_path, "pathlib.Path.replace", signal.SIGTERM, "local", *words)
    assert status == -signal.SIGTERM
    assert len(files) == 10
    assert files["processes.csv"].startswith('"process"')


def test_nohup_still_shields_a_report(tmp_path):
    status, files = interrupt(tmp_path, REPORT, signal.SIGHUP, "nohup", "report", "-o", "old.json")
    assert (status, files["old.json"][0]) == (0, "{")


def test_there_can_be_more_drafts_than_descriptors(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = 2 * len(os.listdir("/proc/self/fd")) + 20
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        with drafting(tmp_path) as drafts:
            for rank in range(2 * most):
                with drafts.open(tmp_path / str(rank)) as file:
                    file.write(b"%d" % rank)
            drafts.publish()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {str(rank): str(rank) for rank in range(2 * most)}
