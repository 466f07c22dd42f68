"""Records the jobs of jobs/, each with its slip and mended.

`python running.py FOLDER [NAME...]` keeps the captures, and each job's own clock, in that folder.
"""

import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

JOBS = {
    path.stem: path
    for path in sorted((Path(__file__).parent / "jobs").iterdir())
    if path.suffix in (".py", ".cu") and path.stem != "clock"
}


def _command(source, program):
    if source.suffix == ".py":
        return [sys.executable, source]
    flags = ["-arch=native", "-O3", "-g", "-lcublas"]
    subprocess.run(["nvcc", source, *flags, "-o", program], check=True)
    return [program]


def record(folder, names=JOBS):
    """Write the captures NAME and NAME-mended, and beside each its standard output and error.

    All jobs start at once. None gets a turn until all have made their imports, since the load of
    those would slow the one that is being timed.
    """
    turn = folder / "turn"
    variables = {**os.environ, "TURN_FILE": str(turn), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def start(name):
        command = _command(JOBS[name], folder / f"{name}.bin")
        for twin in ([], ["mended"]):
            capture = folder / "-".join([name, *twin])
            launch = [sys.executable, "-m", "gpufl", "launch", "-o", capture, *command, *twin]
            out, err = capture.with_suffix(".out"), capture.with_suffix(".err")
            with out.open("w") as stdout, err.open("w") as stderr:
                yield subprocess.Popen(launch, env=variables, stdout=stdout, stderr=stderr), out

    with turn.open("w") as held, ThreadPoolExecutor(len(names)) as threads:
        fcntl.flock(held, fcntl.LOCK_EX)
        jobs = list(chain.from_iterable(threads.map(list, map(start, names))))
        while any(job.poll() is None and not out.read_text() for job, out in jobs):
            time.sleep(0.1)
    for job, _ in jobs:
        job.wait()


if __name__ == "__main__":
    record(Path(sys.argv[1]), sys.argv[2:] or JOBS)
