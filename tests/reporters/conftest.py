import pytest
from reporters import jobs


@pytest.fixture(scope="session")
def step(tmp_path_factory):
    return jobs.step(tmp_path_factory.mktemp("step"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return jobs.hostile(tmp_path_factory.mktemp("hostile"))


@pytest.fixture(scope="module", autouse=True)
def _own_cache(tmp_path_factory):
    """The tests share one cache of disassembled cubins, which is not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "page-cache"))
        yield
