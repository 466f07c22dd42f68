"""The gpufl command, which leaves a plain closing summary to tests/support/warm_summary.py.

The first argument names a file, which gets the summary's arguments. The rest are gpufl's.
"""

import json
import sys
from pathlib import Path

from gpufl.cli import closing_summary, launch, main

_SMALL_BYTES = 1 << 20
request, *words = sys.argv[1:]


def summarize(path, output, quiet):
    size = sum(file.stat().st_size for file in path.glob("*.gpufl*") if file.is_file())
    # --strict needs the verdict, ranks ask who speaks for all, and a large capture may fork.
    if "--strict" in words or output.member or size > _SMALL_BYTES:
        return closing_summary.summarize(path, output, quiet)
    Path(request).write_text(json.dumps({"path": str(path), "quiet": quiet}))
    return None


assert launch.summarize is closing_summary.summarize
launch.summarize = summarize
sys.exit(main(words))
