"""Findings inside a kernel, from made-up samples and counts."""

import pytest
from support.made_up import Process, write_job

import gpufl
from gpufl.sections.defects import profile

MS = 1_000_000
SECTORS, WAVEFRONTS = "sectors_mem_global", "l1tex_pipe_lsu_wavefronts_mem_shared"
METRICS = [f"smsp__sass_{name}{end}" for name in (SECTORS, WAVEFRONTS) for end in ("", "_ideal")]
WAITING = {"long_scoreboard": 9_950, "selected": 50}
COMPUTING = {"not_selected": 9_000, "selected": 1_000}
# Sectors that an H100 moves in a millisecond at 3 TB/s.
AT_THE_ROOF = 94_000_000


def kernel(name="k", ns=MS, stalls=WAITING, threads=32, grid=1024, shared=0, **counts):
    counts = {"inst_executed": 10**7, "thread_inst_executed": threads * 10**7, **counts}
    waits = lambda stall: stall not in ("selected", "not_selected")  # noqa: E731
    return {
        "kernels": [
            {
                "symbol": name,
                "ns": ns,
                "grid_x": grid,
                "block_x": 256,
                "dynamic_shared_bytes": shared,
            }
        ],
        "pc_samples": [
            {"symbol": name, "stall": stall, "samples": n, "not_issued_samples": n * waits(stall)}
            for stall, n in stalls.items()
        ],
        "sass_counts": [
            {"symbol": name, "metric": f"smsp__sass_{metric}", "value": value}
            for metric, value in counts.items()
        ],
        "sass_launches": [
            {"symbol": name, "launches": 1, "instrumented_launches": 1, "instrumented_warps": 10**7}
        ],
    }


def sectors(count, ideal=None):
    return {SECTORS: count, f"{SECTORS}_ideal": ideal or count}


@pytest.fixture
def capture(tmp_path):
    def capture(*kernels, passes=("kernel", "pcsampling", "sass")):
        tables = {key: [dict(row) for each in kernels for row in each[key]] for key in kernels[0]}
        now = 10**18
        for row in tables["kernels"]:
            row["start_ns"], now = now, now + row.pop("ns")
            row["end_ns"] = now
        owned = {
            "kernel": ["kernels"],
            "pcsampling": ["pc_samples"],
            "sass": ["sass_counts", "sass_launches"],
        }
        processes = [
            Process(
                **{table: tables[table] for table in owned[name]},
                passes=(name,),
                run=run,
                options={"sass_metrics": METRICS} if name == "sass" else {},
            )
            for run, name in enumerate(passes)
        ]
        return gpufl.open(write_job(tmp_path, *processes))

    return capture


@pytest.fixture
def find(capture):
    return lambda *kernels, **options: capture(*kernels, **options).summary()["findings"]


def kinds(findings):
    return [finding["kind"] for finding in findings]


@pytest.mark.parametrize(("moved", "found"), [(10**6, ["memory_latency"]), (AT_THE_ROOF, [])])
def test_waiting_on_memory_is_a_finding_only_below_the_roof(find, moved, found):
    assert kinds(find(kernel(**sectors(moved)))) == found


@pytest.mark.parametrize(
    "healthy",
    [
        kernel(stalls={"long_scoreboard": 9_000, "warpgroup_arrive": 950, "selected": 50}),
        kernel(shared=200_000),
        kernel(stalls={"long_scoreboard": 6_500, "not_selected": 2_500, "selected": 1_000}),
        kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", threads=2),
    ],
    ids=["tensor cores", "bulk copies", "waits that other warps fill", "communication"],
)
def test_a_kernel_that_waits_by_design_gets_no_advice(find, healthy):
    assert find(healthy) == []


def test_short_kernels_are_not_blamed_for_their_first_load(find):
    assert find(*[kernel(ns=5_000)] * 100, passes=("kernel", "pcsampling")) == []


@pytest.mark.parametrize(
    ("cause", "kind"),
    [(sectors(8 * 10**6, 10**6), "uncoalesced"), ({"grid": 2}, "small_grid")],
)
def test_a_cause_is_listed_in_place_of_its_symptom(find, cause, kind):
    assert kinds(find(kernel(**cause))) == [kind]


def test_a_cause_that_explains_only_part_of_the_waits_leaves_them_listed(find):
    assert kinds(find(kernel(grid=64))) == ["small_grid", "memory_latency"]


def test_extra_sectors_that_the_cache_hides_are_no_finding(find):
    assert find(kernel(**sectors(3 * AT_THE_ROOF, AT_THE_ROOF))) == []


def test_a_defect_where_the_kernel_does_not_wait_is_no_finding(find):
    conflicts = {WAVEFRONTS: 32_000, f"{WAVEFRONTS}_ideal": 1_000}
    assert find(kernel(stalls=COMPUTING, **sectors(8_000, 1_000), **conflicts)) == []


def test_the_share_is_the_kernels_share_times_what_it_wastes(find):
    (finding,) = find(kernel(stalls=COMPUTING, threads=8), kernel("other", 3 * MS, COMPUTING))
    assert (finding["kind"], finding["kernel"], finding["location"]) == ("divergence", "k", None)
    assert finding["share"] == pytest.approx(0.25 * 0.75)


def test_counts_alone_give_findings_and_no_share_of_time(find):
    (finding,) = find(kernel(threads=8), passes=("sass",))
    assert (finding["kind"], finding["share"]) == ("divergence", None)


def test_a_negligible_kernel_is_no_finding(find):
    assert find(kernel(stalls=COMPUTING, threads=1), kernel("big", 99 * MS, COMPUTING)) == []


@pytest.mark.parametrize("passes", [("pcsampling",), ("kernel", "pcsampling")])
def test_too_few_samples_give_no_advice(find, passes):
    (finding,) = find(kernel(stalls={"long_scoreboard": 99}), passes=passes)
    assert (finding["kind"], finding["advice"]) == ("too_few_samples", None)
    assert "too few samples" in finding["title"].lower()


def test_a_run_without_kernels_is_not_told_to_sample_more(tmp_path):
    copy = {"kind": "HtoD", "bytes": 4, "start_ns": 10, "end_ns": 20}
    job = write_job(tmp_path, Process(memcpys=[copy], passes=("kernel", "pcsampling")))
    assert gpufl.open(job).summary()["findings"] == []


def test_few_samples_in_a_minor_kernel_go_unremarked(find):
    assert find(kernel(stalls={"wait": 3}), kernel("big", 9 * MS, COMPUTING)) == []


def test_exact_counts_are_judged_however_few_the_samples(find):
    found = find(kernel(stalls={"wait": 3}, threads=4))
    assert kinds(found) == ["divergence", "too_few_samples"]


def test_only_a_few_kernels_are_disassembled(capture, monkeypatch):
    opened = capture(*(kernel(f"k{number}") for number in range(40)))
    asked = []
    monkeypatch.setattr(profile, "listings", lambda _, names, **how: asked.extend(names) or [])
    opened.summary()
    assert 0 < len(set(asked)) <= 8


def test_a_capture_that_measured_nothing_has_null_findings(tmp_path):
    assert gpufl.open(write_job(tmp_path, Process(passes=()))).summary()["findings"] is None


@pytest.mark.parametrize(("wait_ns", "found"), [(MS // 10, ["memory_latency"]), (4 * MS, [])])
def test_the_samples_of_a_kernel_that_mostly_waits_give_no_advice(tmp_path, wait_ns, found):
    kernels = [
        {"symbol": "producer", "start_ns": 1, "end_ns": 2 + wait_ns, "grid_x": 1024},
        {"symbol": "k", "start_ns": 2, "end_ns": 2 + wait_ns + 5 * MS, "grid_x": 1024},
    ]
    samples = kernel()["pc_samples"] + kernel("producer", stalls=COMPUTING)["pc_samples"]
    process = Process(kernels=kernels, pc_samples=samples, passes=("kernel", "pcsampling"))
    assert kinds(gpufl.open(write_job(tmp_path, process)).summary()["findings"]) == found
