import pytest
from support.compiled import beside_sources, cubin, source_path, stored  # noqa: F401


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """The folder of an empty SASS cache, in place of the one that all other tests share."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "gpufl" / "sass"
