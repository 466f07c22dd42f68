"""Real jobs, each with one ordinary slip, beside their mended twins."""

import json

import pytest
from gpu.slips.judging import Run, assert_found
from gpu.slips.running import JOBS, record

import gpufl


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    record(folder := tmp_path_factory.mktemp("slips"))
    return folder


def run(capture):
    printed = capture.with_suffix(".out").read_text().splitlines()
    return Run(gpufl.open(capture).summary(), json.loads(printed[-1]))


@pytest.mark.parametrize("name", JOBS)
def test_the_slip_is_found_with_its_line_and_its_saving(folder, name):
    assert_found(name, run(folder / name), run(folder / f"{name}-mended"))
