import pytest

from gpufl.sections.sass import KernelCoverage, Launches


@pytest.mark.parametrize(
    ("entry_warps", "counted"),
    [(50, 5), (20, 2), (0, 0), (35, None), (60, None)],
    ids=["all", "direct-only", "none", "some", "more-than-seen"],
)
def test_launches_are_given_only_when_the_warps_prove_them(entry_warps, counted):
    coverage = KernelCoverage(entry_warps, direct=Launches(4, 2, 20), replayed=Launches(3, 3, 30))
    assert coverage.counted_launches == counted
