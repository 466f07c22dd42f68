import itertools

import pytest
from support.made_up import write_job
from support.made_up_work import repeating

import gpufl


@pytest.fixture
def judge(tmp_path):
    """Return the findings about the work of a job that repeats these launches, by their kinds."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def findings(*launches, ranks=1, **options):
        processes = [repeating(launches, rank=rank, **options) for rank in range(ranks)]
        found = gpufl.open(write_job(next(folders), *processes)).summary()["findings"]
        own = [each for each in found if "library_lines" in each["measures"]]
        assert len({each["kind"] for each in own}) == len(own)
        return {each["kind"]: each for each in own}

    return findings
