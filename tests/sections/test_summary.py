"""The summary of every stored capture is what its types say."""

import msgspec
import pytest
from support.machine import ROOT

import gpufl
from gpufl.sections.summary import Summary

TESTS = ROOT / "tests"
CAPTURES = sorted(
    str(path.parent.relative_to(TESTS))
    for pattern in ("compatibility/*/*/manifest.json", "recorded/*/manifest.json")
    for path in TESTS.glob(pattern)
)


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_summary_has_the_keys_and_types_that_are_declared(capture):
    summary = gpufl.open(TESTS / capture).summary(arch=TESTS / "recorded" / "arch.json")
    # This refuses a missing key or a wrong type, and drops a key that is not declared.
    assert msgspec.convert(summary, Summary) == summary
