"""gpufl's own words. They go to standard error, since standard output is the target's."""

import contextlib
import sys

from gpufl.model.wording import printable


def say(message: str) -> None:
    # A closed or broken stream is no reason to abandon the target.
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"gpufl: {printable(message)}", file=sys.stderr, flush=True)
