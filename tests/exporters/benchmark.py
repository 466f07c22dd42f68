"""Times each export of a million made-up kernels: PYTHONPATH=tests python -m exporters.benchmark"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

KERNELS = 1_024_000
CASES = {
    1: ["perfetto", "perfetto --gzip", "chrome", "chrome --gzip", "parquet", "csv"],
    1024: ["perfetto", "chrome", "chrome --per-rank", "parquet"],
}


def write_capture(folder, ranks):
    """A launch call for each kernel, a range for every ten, and 200 names of about 190 bytes."""
    import numpy as np
    from exporters.rows import EPOCH_NS
    from support.made_up import Process, write_job

    count, random = KERNELS // ranks, np.random.default_rng(0)
    names = [f"void at::native::kernel_{n}<{'c10::BFloat16, ' * 10}>(float*)" for n in range(200)]
    which, ids = random.integers(0, len(names), count), np.arange(1, count + 1)
    now = EPOCH_NS + 10_000 * ids + random.integers(0, 500, count)

    def times(start, end, spread):
        return {"start_ns": now + start, "end_ns": now + end + random.integers(0, spread, count)}

    shape = {"grid_x": 7 * which + 1, "block_x": 128, "registers": 32 + which % 60}
    kernels = {"symbol": [names[n] for n in which], **times(7000, 9000, 7000), **shape, "stream": 7}
    calls = {"name": "cudaLaunchKernel", **times(0, 3000, 900), "thread": 100}
    ranges = {"name": "step", "start_ns": now[::10] - 100, "end_ns": now[9::10] + 5000}
    tables = {
        "kernels": {**kernels, "correlation_id": ids},
        "host_calls": {**calls, "correlation_id": ids},
        "ranges": {**ranges, "thread": 100, "range_id": ids[::10]},
    }
    write_job(folder, *(Process(rank=rank, **tables) for rank in range(ranks)))


def measure(capture, flags, output):
    command = [sys.executable, "-m", "gpufl", "export", capture, "-o", f"{output}/", "--format"]
    began = time.monotonic()
    child = subprocess.Popen([*command, *flags.split()], stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0
    seconds, size = time.monotonic() - began, sum(each.stat().st_size for each in output.iterdir())
    shutil.rmtree(output)
    return (
        f"{seconds:5.1f} s {used.ru_utime + used.ru_stime:5.1f} s of CPU "
        f"{size / 1e6:5.0f} MB {used.ru_maxrss * 1024 / 1e6:5.0f} MB of memory"
    )


if __name__ == "__main__":
    for ranks, cases in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            capture = Path(folder, "capture")
            # Elsewhere, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_capture, capture, ranks).result()
            for flags in cases:
                print(f"{ranks:4} ranks {flags:18}", measure(capture, flags, Path(folder, "out")))
