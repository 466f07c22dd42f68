"""Adds a file that is named by its content to a folder that several processes may share."""

from __future__ import annotations

import os
from pathlib import Path


def write_once(path: Path, content: bytes) -> None:
    """The file appears whole or not at all, even if this process is killed."""
    if path.exists():  # Another process of the job came first.
        return
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.gpufl-draft")
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
