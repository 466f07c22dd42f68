"""Findings on captures recorded on an H100."""

from pathlib import Path

import pytest
from support import planted
from support.timeline_rows import filtered

import gpufl
from gpufl.sections.defects import profile

RECORDED = Path(__file__).parents[1] / "recorded"
TABLES = {
    "kernel": ["kernels", "memcpys", "memsets", "host_calls", "ranges"],
    "pcsampling": ["pc_samples", "pc_totals"],
    "sass": ["sass_counts", "sass_launches"],
}
FOUND_BY = {
    "kernel": {"launch_bound", "small_grid", "pageable_copies", "sync_in_loop", "straggler"},
    "pcsampling": {"memory_latency", "spills", "too_few_samples"},
    "sass": {"divergence", "uncoalesced", "bank_conflicts", "spills"},
}


def with_one_pass(path, kept):
    """The summary, had only that pass run."""
    capture = gpufl.open(path)
    stored = capture._stored
    others = {table for name in TABLES.keys() - {kept} for table in TABLES[name]}
    for file in stored.files:
        for table in others & file.tables.keys():
            del file.tables[table], file.row_counts[table]
        file.metadata.passes = [name for name in file.metadata.passes if name == kept]
    return capture.summary()


@pytest.mark.parametrize("case", planted.CASES)
def test_a_planted_case_gets_its_finding_and_no_other(case):
    planted.check(case, gpufl.open(RECORDED / f"planted-{case}").summary())


@pytest.mark.parametrize(
    ("kept", "case"), [(kept, case) for kept, cases in FOUND_BY.items() for case in sorted(cases)]
)
def test_one_pass_is_enough_for_its_own_findings(kept, case):
    findings = planted.faults(with_one_pass(RECORDED / f"planted-{case}", kept))
    assert [finding["kind"] for finding in findings] == [case]


@pytest.mark.parametrize("kept", TABLES)
def test_one_pass_raises_no_false_alarm(kept):
    for case in planted.CASES:
        if case.endswith("_healthy") and not case.startswith("straggler"):
            assert planted.faults(with_one_pass(RECORDED / f"planted-{case}", kept)) == [], case


@pytest.mark.parametrize("name", ["transformer", "transformer-compiled"])
@pytest.mark.parametrize("kept", [None, *TABLES])
def test_tuned_library_kernels_of_a_training_step_get_no_advice(name, kept):
    path = RECORDED / name
    summary = with_one_pass(path, kept) if kept else gpufl.open(path).summary()
    assert [finding for finding in summary["findings"] if finding["kernel"]] == []


@pytest.mark.parametrize("case", ["plain_copy_healthy", "uncoalesced", "memory_latency"])
def test_a_kernel_with_no_stack_and_no_shared_memory_is_judged_without_nvdisasm(case, monkeypatch):
    listings = profile.listings

    def without_sass(stored, names, disassemble=True):
        assert not disassemble
        return listings(stored, names, disassemble)

    monkeypatch.setattr(profile, "listings", without_sass)
    planted.check(case, gpufl.open(RECORDED / f"planted-{case}").summary())


def test_a_capture_without_host_calls_or_cubins_still_has_findings():
    summary = gpufl.open(RECORDED.parent / "compatibility" / "format1" / "all-passes").summary()
    found = [(finding["kind"], finding["kernel"]) for finding in summary["findings"]]
    assert found == [("memory_latency", "memory_latency"), ("divergence", "divergence")]


def test_the_rank_that_sleeps_is_host_bound():
    (finding,) = filtered(gpufl.open(RECORDED / "planted-straggler")._stored, ranks={1})["findings"]
    assert (finding["kind"], finding["measures"]["gaps"]) == ("host_bound", 24)
    assert finding["share"] > 0.8
