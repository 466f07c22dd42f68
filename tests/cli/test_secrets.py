"""A secret in the command line reaches no byte of a capture, or of anything made from one."""

import base64
import gzip
import json
import re
import shutil
import sys
import zlib

import pyarrow.parquet as pq
import pytest
from support.machine import ONE_KERNEL, ROOT, Job

import gpufl
from gpufl.cli import main

SECRET = "Zq8x7Lw2mK"
ARGUMENTS = [
    *["--hf-token", SECRET, f"--password={SECRET}", "--max-tokens", "512"],
    *[f"--db=postgres://ada:{SECRET}@db", json.dumps({"apiKey": SECRET})],
]
OUTPUTS = [
    *(["report", "--top", "0", "--format", form] for form in ("text", "json", "markdown", "html")),
    *(["export", "--format", form] for form in ("perfetto", "chrome", "parquet", "csv")),
    ["export", "--format", "chrome", "--per-rank", "--gzip"],
    *(["diff", "--format", form] for form in ("text", "json", "markdown")),
]


def everything_in(path):
    """The bytes of a file or a folder, and what is compressed within them."""
    if path.is_dir():
        return b"".join(each.name.encode() + everything_in(each) for each in path.iterdir())
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        return gzip.decompress(content)
    if content.startswith(b"PAR1"):
        table = pq.read_table(path)
        return content + repr((table.schema.metadata, table.to_pydict())).encode()
    if content.lower().startswith(b"<!doctype"):
        packed = re.findall(rb"\beF[\w+/=]{20,}", content)
        assert packed
        content += b"".join(zlib.decompress(base64.b64decode(each)) for each in packed)
    return content


def check_outputs(capture, folder, capsys):
    texts = [gpufl.open(capture)._repr_html_().encode()]
    for number, (command, *options) in enumerate(OUTPUTS):
        captures = [capture, ROOT / "tests/recorded/steady-1"] if command == "diff" else [capture]
        output = folder / f"output{number}"
        assert main([command, *map(str, captures), *options, "-o", str(output)]) == 0
        texts.append(everything_in(output) + repr(capsys.readouterr()).encode())
    assert not [text for text in texts if SECRET.encode() in text]
    # The notebook, four reports, three traces, Parquet and the JSON diff all give the command.
    assert sum(b"--max-tokens" in text for text in texts) >= 9


def test_the_target_gets_the_secret_on_every_run_and_nothing_else_does(machine, tmp_path, capsys):
    program = (
        ONE_KERNEL + "import json, sys; say(json.dumps([os.environ['API_KEY'], *sys.argv[1:]]))"
    )
    command = ["env", f"API_KEY={SECRET}", *machine.program(program), *ARGUMENTS]
    result = machine.launch(command, "--pass", "all", "--isolate").whole()
    assert list(map(json.loads, result.out.splitlines())) == [[SECRET, *ARGUMENTS]] * 3
    assert SECRET not in result.err
    assert SECRET.encode() not in everything_in(result.path)
    assert result.summary["command"] == [word.replace(SECRET, "***") for word in command]
    check_outputs(result.path, tmp_path, capsys)


def test_a_capture_from_python_holds_no_argument_of_its_process(machine):
    program = machine.program(f"import gpufl\nwith gpufl.capture(output='out'): {ONE_KERNEL}")
    machine.run([*program, *ARGUMENTS], HF_TOKEN=SECRET).ok()
    assert SECRET.encode() not in everything_in(machine.folder / "out")


@pytest.fixture(params=["format1/triton", "format2/all-passes"])
def older(request, tmp_path):
    capture = shutil.copytree(ROOT / "tests/compatibility" / request.param, tmp_path / "older")
    manifest = json.loads((capture / "manifest.json").read_text())
    manifest["command"] += ARGUMENTS
    (capture / "manifest.json").write_text(json.dumps(manifest))
    return capture


def test_an_older_capture_is_masked_as_it_is_read(older, tmp_path, capsys):
    check_outputs(older, tmp_path, capsys)
    assert SECRET in (older / "manifest.json").read_text()


def test_the_monitor_masks_the_commands_of_processes(machine, board):
    waiting = "from host import *; start(); say(); time.sleep(99)"
    command = [sys.executable, "-c", waiting, *ARGUMENTS]
    with Job(command, None, machine.folder, machine.environment()) as job:
        job.line()
        board.set(process=job.process.pid)
        printed = machine.gpufl("monitor", "--once", COLUMNS=300).ok().out
    assert "--hf-token *** --password=*** --max-tokens 512" in printed
    assert SECRET not in printed
