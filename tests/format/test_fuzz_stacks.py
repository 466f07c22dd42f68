"""Any frames, origins and kept sources give every output, and the work in them adds up."""

import contextlib
import io
import json
import tempfile
import zlib
from pathlib import Path

from format.handmade import checked_summary
from format.test_fuzz import EXAMPLES, HOSTILE, fuzz, mutate
from hypothesis import given, settings
from hypothesis import strategies as st
from support.made_up import Process, write_job
from support.made_up_stacks import PACKAGES

import gpufl
from gpufl.cli import main
from gpufl.source.frame_files import Omission, stored_name

KINDS = ["python", "python", "source", "native", "compiled", "module", "operator", "backward", "?"]
FILES = ["/a.py", "/b/a.py", f"{PACKAGES}/lib/a.py", f"{PACKAGES}/torch/a.py", "<string>", "/"]
NAMES = ["f", "Net", "Net.0", "Net.1.a", ".a", "aten::mm", "toolkit", "float32[2,2], float32[2,2]"]
OUTPUTS = [
    ["report", "--format", "markdown"],
    ["report", "--format", "html"],
    *(["export", "--format", form] for form in ("perfetto", "chrome", "collapsed")),
    ["export", "--format", "csv", "--table", "frames"],
]

hostile = st.sampled_from([*HOSTILE, "</script>", "a;b 1", "=1+1", "`|"])
names, files = st.sampled_from(NAMES) | hostile, st.sampled_from(FILES) | hostile
kinds, lines = st.sampled_from(KINDS), st.sampled_from([0, 1, 1, 2, 2**31 - 1])
odd_ids = st.sampled_from([0, 1, 2, 9, 2**31 - 1, 2**31, 2**32 - 1])


def storable(text):
    return text.encode(errors="replace").decode()


@st.composite
def processes(draw):
    frames = []
    for number in range(1, draw(st.integers(1, 8)) + 1):
        texts = {"name": draw(names), "file": draw(files), "detail": draw(names)}
        frame = {key: storable(text) for key, text in texts.items()}
        frame |= {"frame_id": number, "parent_id": draw(st.integers(0, number - 1))}
        frame |= {"kind": draw(kinds), "line": draw(lines), "begins_call": draw(st.integers(0, 1))}
        if not draw(st.integers(0, 9)):
            frame[draw(st.sampled_from(["frame_id", "parent_id", "line"]))] = draw(odd_ids)
        frames.append(frame)
    sites = [*range(len(frames) + 1), draw(odd_ids)]
    rows = [
        {"start_ns": 10 * n, "end_ns": 10 * n + 5, "correlation_id": n, "call_site": site}
        for n, site in enumerate(sites, 1)
    ]
    call = draw(st.sampled_from(["cudaLaunchKernel", "cudaDeviceSynchronize"]))
    return Process(
        frames=frames,
        kernels=[{**row, "symbol": "k"} for row in rows],
        host_calls=[{**row, "name": call} for row in rows],
        options={"stacks": True, "ops": True},
    )


def add_origins(data, folder, stored_frames):
    frames = data.draw(
        st.lists(st.tuples(kinds, names, files, lines, names), min_size=1, max_size=4)
    )
    chosen = st.sampled_from(stored_frames)
    callers = st.none() | chosen.map(lambda frame: [frame["file"], frame["name"], ""])
    origins = [
        {key: frame[key] for key in ("file", "line", "detail")}
        | {"frames": data.draw(st.lists(st.integers(0, len(frames) - 1), max_size=3))}
        | {"caller": data.draw(callers)}
        for frame in data.draw(st.lists(chosen, max_size=4))
    ]
    stored = {"frames": list(map(list, frames)), "origins": origins}
    if not data.draw(st.integers(0, 3)):
        mutate(data, stored)
    content = json.dumps(stored).encode()
    (folder / "origins").mkdir()
    (folder / "origins" / f"{0:032x}-{zlib.crc32(content):08x}.json").write_bytes(content)


def add_sources(data, folder):
    texts = st.binary(max_size=20) | hostile.map(lambda text: storable(text).encode())
    (folder / "sources").mkdir()
    for file in FILES:
        named = data.draw(texts | st.sampled_from(Omission))
        is_whole = isinstance(named, bytes) and data.draw(st.integers(0, 5))
        (folder / "sources" / stored_name(file, named)).write_bytes(named if is_whole else b"")


def output_of(command, folder, *options):
    path = folder.with_name("output")
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        assert main([command, str(folder), *options, "-o", str(path)]) == 0, errors.getvalue()
    return path.read_bytes()


@settings(fuzz, max_examples=EXAMPLES or 12)
@given(st.data(), st.lists(processes(), min_size=1, max_size=2))
def test_any_stacks_give_every_output_with_all_the_work(data, ranks):
    with tempfile.TemporaryDirectory() as parent:
        folder = write_job(Path(parent, "run"), *ranks)
        add_origins(data, folder, ranks[0].frames)
        add_sources(data, folder)
        summary = checked_summary(gpufl.open(folder))
        costs = [*summary["call_sites"], summary["outside_call_sites"]]
        assert sum(each["gpu_ns"] for each in costs) == 5 * sum(len(e.kernels) for e in ranks)

        lines = [each for each in summary["call_sites"] if each["line"] and each["file"].strip()]
        asked = [["report", f"--line={each['short_file']}:{each['line']}"] for each in lines[:1]]
        asked += [["report", "--kernel", "k"]] * bool(summary["kernels"][0]["call_sites"])
        for command, *options in [*OUTPUTS, *asked]:
            content = output_of(command, folder, *options)
            if command == "report" or "collapsed" in options:
                assert content.decode().replace("\n", "").isprintable()
