"""What the planted programs' reports must say, whether recorded earlier or captured just now."""

from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "gpu" / "programs"
SOURCE = PROGRAMS / "planted.cu"

# Each case is named after its finding. With it: the kernel to blame, and the least share at stake.
DEFECTS = {
    "launch_bound": (None, 0.5),
    "memory_latency": ("sum_linked_nodes", 0.5),
    "divergence": ("refine_mixed", 0.5),
    "uncoalesced": ("sum_rows_by_thread", 0.5),
    "bank_conflicts": ("sum_tile_rows<32>", 0.5),
    "spills": ("stir_state<1024>", 0.5),
    "small_grid": ("scramble", 0.5),
    "pageable_copies": (None, 0.5),
    "sync_in_loop": (None, 0.2),
    "straggler": (None, 0.15),
    "too_few_samples": (None, None),
}
CASES = [*DEFECTS, *(f"{case}_healthy" for case in [*DEFECTS, "plain_copy"])]


def hot_line(case):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return next((number for number, text in lines if text.endswith(f"// hot: {case}")), None)


def faults(summary):
    """The findings, without the one that only names the largest part of the step."""
    mentions = ("dominant_work", "main_work")
    return [each for each in summary["findings"] if each["kind"] not in mentions]


def check(case, summary):
    """A defect gives its own finding and no other. A healthy program gives none."""
    findings = faults(summary)
    assert summary["kernels"]
    if case.startswith("straggler"):  # these really do sleep on the host
        assert case.endswith("_healthy") or findings[0]["kind"] == case, findings
        findings = [finding for finding in findings if finding["kind"] != "host_bound"]
    if case.endswith("_healthy"):
        assert findings == []
        return
    assert [finding["kind"] for finding in findings] == [case], findings
    (finding,), (kernel, least_share) = findings, DEFECTS[case]
    assert any(map(str.isdigit, finding["evidence"]))
    if least_share is None:
        assert finding["share"] is None
        assert finding["advice"] is None
    else:
        assert least_share <= finding["share"] <= 1
        assert finding["advice"]
    assert kernel in finding["kernel"] if kernel else finding["kernel"] is None
    if line := hot_line(case):
        assert Path(finding["location"]["file"]).name == SOURCE.name
        assert finding["location"]["line"] == line
    if case == "straggler":
        assert finding["measures"]["rank"] == 1
