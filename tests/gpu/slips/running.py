"""Records the jobs of jobs/, each with its slip and mended.

`python running.py FOLDER [NAME...]` keeps the captures, and each job's own clock, in that folder.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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
    """Write the captures NAME and NAME-mended, and beside each its standard output and error."""
    (turn := folder / "turn").touch()
    variables = {**os.environ, "TURN_FILE": str(turn), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

    def run(name, twin):
        capture = folder / "-".join([name, *twin])
        command = [*_command(JOBS[name], capture.with_suffix(".bin")), *twin]
        launch = [sys.executable, "-m", "gpufl", "launch", "-o", capture, *command]
        with (
            capture.with_suffix(".out").open("w") as out,
            capture.with_suffix(".err").open("w") as err,
        ):
            subprocess.run(launch, env=variables, stdout=out, stderr=err, timeout=250)

    with ThreadPoolExecutor(5) as threads:
        for each in [
            threads.submit(run, name, twin) for name in names for twin in ([], ["mended"])
        ]:
            each.result()


if __name__ == "__main__":
    record(Path(sys.argv[1]), sys.argv[2:] or JOBS)
