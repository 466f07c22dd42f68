"""The report as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TextIO


def write_json(result: Mapping[str, object], stream: TextIO) -> None:
    # json.dumps escapes everything beyond ASCII, so the output parses under any locale.
    stream.write(json.dumps(result, indent=2, allow_nan=False) + "\n")
