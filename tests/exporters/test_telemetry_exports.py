import os

import pytest
from exporters.rows import EPOCH_NS, kernel
from exporters.test_tables import read_csv, read_parquet
from exporters.viewers import read_chrome
from support.made_up import H100, H100_IN_NVML, Process, Telemetry, write_job

import gpufl

TIMES = [EPOCH_NS + time for time in (-2000, -1000, 1000, 2000, 3000, 4000)]
WORK = Process(kernels=[kernel("first", 0, 900), kernel("second", 1100, 3500)])
SECOND_GPU = {**H100, "device": 1, "uuid": "2"}
TWO_GPUS = (H100_IN_NVML, {**H100_IN_NVML, "gpu": 0, "uuid": "GPU-2"})


@pytest.fixture
def sampled(tmp_path):
    def write(*processes, xids=(), **series):
        samples = {"time_ns": TIMES, **series} if series else {}
        telemetry = Telemetry(samples, [(EPOCH_NS + time, code, 0) for time, code in xids])
        return write_job(tmp_path / "sampled", *(processes or [WORK]), telemetry=telemetry)

    return write


def two_ranks(folder):
    """Rank 1 is on a GPU of its own, which draws more power and has an Xid."""
    other = Process(rank=1, devices=[SECOND_GPU], kernels=[kernel("other", 3200, 3900, device=1)])
    samples = {"time_ns": TIMES * 2, "place": [0] * 6 + [1] * 6, "power": [100] * 6 + [200] * 6}
    telemetry = Telemetry(samples, [(EPOCH_NS + 2500, 79, 1)], TWO_GPUS)
    return write_job(folder, Process(rank=0, kernels=WORK.kernels), other, telemetry=telemetry)


def test_activity_covers_the_time_before_its_sample_and_a_reading_the_time_after(sampled, trace):
    shown = trace(sampled(sm_active=[1, 2, 30.5, 40, 50, 60], power=[70, 80, 300, 300, 500, 90]))
    active, power = shown.counter("SM active"), shown.counter("Power")
    assert (active.unit, power.unit) == ("%", "W")
    assert active.points == [(0, 30.5), (1000, 40), (2000, 50), (3000, 60), (4000, 60)]
    assert power.points == [(0, 80), (1000, 300), (3000, 500), (4000, 90)]
    assert (shown.origin_ns, shown["second"].times) == (EPOCH_NS, (1100, 3500))
    assert all("GPU 0" in row for row in shown.counters)


def test_a_gap_is_flagged_and_a_series_that_the_gpu_lacks_has_no_track(sampled, trace):
    shown = trace(sampled(power=[70, 70, None, 80, 80, 80], nvlink_tx=None))
    assert shown.counter("Power").points == [(0, 70), (1000, 0), (2000, 80), (4000, 80)]
    assert shown.counter("Power: no reading").points == [(0, 0), (1000, 1), (2000, 0), (4000, 0)]
    assert len(shown.counters) == 2


def test_each_reason_for_a_slowdown_has_a_track_and_idling_has_none(sampled, trace):
    shown = trace(sampled(throttle_reasons=[1, 1, 0x4, 0x44, 0, 1]))
    assert shown.counter("Throttled by power_cap").points[:3] == [(0, 0), (1000, 1), (3000, 0)]
    assert shown.counter("Throttled by hw_thermal").points[:3] == [(0, 0), (2000, 1), (3000, 0)]
    assert len(shown.counters) == 2


def test_xids_need_no_samples_and_none_has_a_negative_time(sampled, trace):
    shown = trace(sampled(xids=[(9001, 31), (-500, 63)]))
    early, fault = shown.of("xid")
    assert (fault.name, fault.times) == (
        "Xid 31: memory page fault, from an illegal address",
        (9001, None),
    )
    assert (fault.args["code"], fault.args["likely side"]) == (31, "application")
    assert "on this GPU during the run" in fault.args["scope"]
    assert "GPU 0" in fault.row
    assert (early.start_ns, early.args["ns before the first event"]) == (0, 500)
    assert not shown.counters


def test_a_period_between_two_samples_has_their_values(sampled, trace):
    capture = sampled(sm_active=range(6), power=range(6), xids=[(1300, 13), (1700, 31)])
    shown = trace(capture, "--from", "1200ns", "--to", "1500ns")
    assert shown.counter("SM active").points == [(1200, 3), (1500, 3)]
    assert shown.counter("Power").points == [(1200, 2), (1500, 2)]
    assert [xid.args["code"] for xid in shown.of("xid")] == [13]


def test_time_counts_from_the_first_sample_where_no_work_finished(sampled, trace):
    shown = trace(sampled(Process(kernels=[kernel("fault")]), power=70, xids=[(0, 31)]))
    assert shown.origin_ns == TIMES[0]
    assert shown.counter("Power").points == [(0, 70), (6000, 70)]
    assert shown.of("xid")[0].start_ns == 2000


def test_a_rank_has_only_its_own_gpu_even_while_it_has_no_work(tmp_path, trace):
    capture = two_ranks(tmp_path / "job")
    shown = trace(capture, "--rank", "0")
    assert (shown.counter("Power").points[0], shown.of("xid")) == ((0, 100), [])
    shown = trace(capture, "--to", "3000ns")
    assert {row[:6]: each.points[0][1] for row, each in shown.counters.items()} == {
        "rank 0": 100,
        "rank 1": 200,
    }
    assert shown.of("xid")[0].row.startswith("rank 1")


def test_each_rank_s_file_has_its_own_telemetry(tmp_path, export):
    export(two_ranks(tmp_path / "job"), "chrome", tmp_path / "out", "--per-rank")
    ranks = [read_chrome(tmp_path / "out" / f"rank-{rank}.json") for rank in (0, 1)]
    assert [each.counter("Power").points[0][1] for each in ranks] == [100, 200]
    assert [len(each.of("xid")) for each in ranks] == [0, 1]


@pytest.mark.parametrize("form", ["perfetto", "chrome", "parquet", "csv"])
def test_listening_for_xids_and_hearing_none_changes_no_byte(sampled, job, export, tmp_path, form):
    exported = []
    for capture in (job(WORK), sampled()):
        export(capture, form, f"{capture}-out/")
        files = (tmp_path / f"{capture.name}-out").iterdir()
        exported.append({file.name: file.read_bytes() for file in files})
    assert exported[0]
    assert exported[0] == exported[1]


def test_the_tables_hold_every_sample_and_xid_at_its_own_time(sampled, export, tmp_path):
    capture = sampled(power=[70, None, 72.5, 73, 74, 75], xids=[(-500, 31)])
    assert "xids.parquet" in export(capture, "parquet", tmp_path / "out")
    table = read_parquet(tmp_path / "out" / "telemetry.parquet")
    assert table.to_pylist() == gpufl.open(capture).telemetry.to_pylist()
    assert table["time_ns"].to_pylist() == TIMES
    assert read_parquet(tmp_path / "out" / "xids.parquet").to_pylist() == [
        {
            "time_ns": EPOCH_NS - 500,
            "code": 31,
            "meaning": "memory page fault, from an illegal address",
            "side": "application",
            "device": 0,
            "gpu": 3,
            "uuid": H100_IN_NVML["uuid"],
            "pid": 100,
            "process": 0,
        }
    ]


def test_filters_cut_both_tables(tmp_path, export):
    capture, out = two_ranks(tmp_path / "job"), tmp_path / "out"
    export(capture, "csv", out, "--rank", "1", "--from", "2600ns")
    rows = read_csv(out / "telemetry.csv")
    assert [(int(row["time_ns"]), row["power"]) for row in rows] == [(t, "200") for t in TIMES[4:]]
    assert read_csv(out / "xids.csv") == []
    export(capture, "csv", out, "--rank", "1")
    assert [row["code"] for row in read_csv(out / "xids.csv")] == ["79"]


def test_an_xid_without_samples_adds_only_its_own_table(sampled, export, tmp_path):
    capture = sampled(xids=[(0, 31)])
    export(capture, "csv", tmp_path / "out")
    assert {"xids.csv", "telemetry.csv"} & set(os.listdir(tmp_path / "out")) == {"xids.csv"}
    said = export(capture, "csv", tmp_path / "one.csv", "--table", "telemetry")
    assert "Not recorded, and so empty: telemetry." in said
    assert read_csv(tmp_path / "one.csv") == []


def test_a_uuid_is_no_formula_in_csv(tmp_path, export):
    process = Process(kernels=WORK.kernels, devices=[{**H100, "uuid": "=1"}])
    gpus = [{**H100_IN_NVML, "uuid": "=1"}]
    telemetry = Telemetry({"time_ns": TIMES, "power": 70}, [(EPOCH_NS, 31, 0)], gpus)
    export(write_job(tmp_path / "job", process, telemetry=telemetry), "csv", tmp_path / "out")
    for name in ("telemetry", "xids"):
        assert {row["uuid"] for row in read_csv(tmp_path / "out" / f"{name}.csv")} == {"'=1"}
