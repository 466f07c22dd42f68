"""Real cubins, and captures whose counts are placed on chosen instructions of them.

A folder of tests that wants the fixtures imports them in its conftest.py.
"""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from cuda.bindings import nvrtc
from support.made_up import Process, checksum, write_job

import gpufl
from gpufl.engine.selection import view_of
from gpufl.sections import lines
from gpufl.sections.lines import listing
from gpufl.source.nvdisasm import find_programs

(NVDISASM, *_) = find_programs([])

SOURCE = """\
__device__ inline float fetch(const float* from, int at) {
  return from[at];
}
__device__ __noinline__ float spin(float x, int n) {
#pragma unroll 1
  for (int i = 0; i < n; i++) x = __sinf(x);
  return x;
}
extern "C" __global__ void gather(float* out, const float* in, int n) {
  float v = fetch(in, threadIdx.x);
  v = v * 2.5f;
  out[threadIdx.x] = spin(v, n);
}
extern "C" __global__ void divide(long* values) {
  long quotient = values[1] / values[2];
  values[0] = quotient;
}
"""
LOAD_LINE, SPIN_LINE, CALL_LINE, SCALE_LINE, DIVIDE_LINE = 2, 6, 10, 11, 15


def compile_cubin(source, name, *options, arch=90, headers=None, lines=True):
    """`name` is the path that the line table gets. NVRTC notes its size if that file exists."""
    headers = headers or {}
    texts, names = ([str(each).encode() for each in part] for part in (headers.values(), headers))
    source = source if isinstance(source, bytes) else source.encode()
    _, program = nvrtc.nvrtcCreateProgram(source, str(name).encode(), len(headers), texts, names)
    flags = [each.encode() for each in (f"-arch=sm_{arch}", *["-lineinfo"] * lines, *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not status, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return bytes(cubin)


@functools.cache
def printed(cubin):
    """Return what nvdisasm prints: each function's instructions, with offsets, SASS and frames."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        text = subprocess.check_output([NVDISASM, "-c", "-gi", file.name], text=True)
    functions, frames, restart = {}, [], True
    for line in text.splitlines():
        if match := re.match(r"\s*\.section\s+\.text\.([^,]+)", line):
            code, frames = functions.setdefault(match[1], []), []
        elif match := re.match(r'\s*//## File "(.*?)", line (\d+)', line):
            frames, restart = [*([] if restart else frames), (match[1], int(match[2]))], False
        elif match := re.match(r"\s+/\*(\w{4})\*/\s+(.*?) ?;", line):
            code.append((int(match[1], 16), match[2], frames))
            restart = True
    return functions


def offset_of(cubin, symbol, pattern):
    return next(offset for offset, sass, _ in printed(cubin)[symbol] if re.search(pattern, sass))


def sample(cubin, symbol, offset, samples, stall="wait"):
    # PC samples carry a 64-bit checksum, and SASS counts its low half.
    place = {"symbol": symbol, "cubin_crc": checksum(cubin) | 7 << 40, "pc_offset": offset}
    return {**place, "stall": stall, "samples": samples}


def executions(cubin, symbol, offset, warps, threads):
    place = {"symbol": symbol, "cubin_crc": checksum(cubin), "pc_offset": offset}
    return [
        {**place, "metric": "smsp__sass_inst_executed", "value": warps},
        {**place, "metric": "smsp__sass_thread_inst_executed", "value": threads},
    ]


def capture_of(folder, cubins, samples=(), counts=(), source_dirs=()):
    """Write a capture with a run for the samples and one for the counts, and read it back."""
    sums = [{"total_samples": sum(row["samples"] for row in samples)}]
    processes = [Process(pc_samples=samples, pc_totals=sums, passes=("pcsampling",))]
    processes = processes if samples else []
    processes += [Process(sass_counts=counts, passes=("sass",), run=1)] if counts else []
    stored = gpufl.open(write_job(folder, *processes, cubins=cubins))._stored
    stored.source_dirs = list(source_dirs)
    return stored


def listings(stored, names, disassemble=True):
    return listing.listings(view_of(stored), names, disassemble)


def lines_by_kernel(stored, cautions=None):
    return lines.lines_by_kernel(view_of(stored), [] if cautions is None else cautions)


@pytest.fixture
def beside_sources(monkeypatch, tmp_path_factory):
    """Work in the folder above the tests' source files, since a report reads no others."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())
    monkeypatch.delenv("GPUFL_NVDISASM", raising=False)


@pytest.fixture(scope="session")
def source_path(tmp_path_factory):
    """Every folder of tests gets the same file, and so a cubin whose SASS is cached already."""
    if not (path := tmp_path_factory.getbasetemp() / "gather.cu").exists():
        path.write_text(SOURCE)
    return path


@pytest.fixture(scope="session")
def cubin(source_path):
    return compile_cubin(SOURCE, source_path)


@pytest.fixture
def stored(tmp_path, cubin):
    """A capture of `gather`, whose multiplication spends most of the time waiting for the load."""
    load, scale, sine = (offset_of(cubin, "gather", op) for op in ("LDG", r"FMUL.*2\.5", "MUFU"))
    samples = [
        sample(cubin, "gather", scale, 600, "long_scoreboard"),
        sample(cubin, "gather", scale, 100, "long_scoreboard"),
        sample(cubin, "gather", scale, 50, "selected"),
        sample(cubin, "gather", sine, 200, "mio_throttle"),
        sample(cubin, "gather", load, 50, "lg_throttle"),
    ]
    counts = [
        *executions(cubin, "gather", 0, 40, 1280),
        *executions(cubin, "gather", scale, 40, 1280),
        *executions(cubin, "gather", sine, 123_456, 123_456 * 8),
    ]
    return capture_of(tmp_path / "capture", [cubin], samples, counts)
