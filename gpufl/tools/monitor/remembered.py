"""The series that were last chosen in the live view's menu."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpufl.format.writing.manifest import write_json
from gpufl.model.series import DEFAULT, GROUPS, SERIES, parse_series

_MOST_BYTES = 1 << 16


def _file() -> Path:
    root = os.environ.get("XDG_CONFIG_HOME", "")
    folder = root if os.path.isabs(root) else os.path.expanduser("~/.config")
    return Path(folder, "gpufl", "monitor.json")


def recall(notify: Callable[[str], None]) -> tuple[str, ...]:
    file = _file()
    try:
        # Without O_NONBLOCK, a named pipe in its place would hold the start for ever.
        with open(file, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as stream:
            names = json.loads(stream.read(_MOST_BYTES) or b"")["series"]
        if not isinstance(names, list):
            raise TypeError
        known = [name for name in names if name in SERIES or name in GROUPS]
    except (FileNotFoundError, NotADirectoryError):
        return DEFAULT
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        notify(f"Showing the default series: cannot make sense of {file}.")
        return DEFAULT
    if len(known) < len(names):
        notify(f"Ignoring unknown series in {file}.")
    return parse_series(known) if known else DEFAULT


def remember(series: Sequence[str], notify: Callable[[str], None]) -> None:
    file = Path(os.path.realpath(_file()))  # a link into someone's dotfiles stays a link
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.is_file() or not file.exists():
            write_json(file, {"series": list(series)})
        else:  # such as /dev/null, which must not be replaced
            notify(f"The choice is not saved (not a regular file): {file}")
    except OSError as error:
        notify(f"The choice is not saved ({error.strerror}): {file}")
