import itertools

import pytest
from exporters.viewers import READERS
from support.made_up import write_job

from gpufl.cli import main


@pytest.fixture
def job(tmp_path):
    """Writes a made-up capture of the given processes."""
    numbers = itertools.count()
    return lambda *processes: write_job(tmp_path / f"capture{next(numbers)}", *processes)


@pytest.fixture
def export(capsys):
    """Runs the command, checks its status, and gives what it said."""

    def run(capture, form, output, *more, status=0):
        words = ["export", capture, *more, "--format", form, "-o", output]
        ended, said = main(list(map(str, words))), capsys.readouterr()
        assert (ended, said.out) == (status, ""), said.err
        return said.err

    return run


@pytest.fixture(params=list(READERS))
def trace(request, export, tmp_path):
    """Exports a capture and gives what a viewer would show, once in each format."""

    def run(capture, *more):
        said = export(capture, request.param, tmp_path / "trace", *more)
        timeline = READERS[request.param](tmp_path / "trace")
        timeline.said = said
        return timeline

    return run
