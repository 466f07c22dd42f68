import shutil

import pytest
from support.machine import RECORDED


@pytest.fixture
def folder(tmp_path):
    """A copy of the recorded demo."""
    return shutil.copytree(RECORDED, tmp_path / "capture")
