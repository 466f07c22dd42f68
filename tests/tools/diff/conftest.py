import pytest
from support.diffing import Differ


@pytest.fixture
def diff(tmp_path, capsys):
    return Differ(tmp_path, capsys)
