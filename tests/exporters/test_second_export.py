"""An export into a directory that holds an earlier one."""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exporters.rows import EPOCH_NS, kernel
from support.made_up import Process, Telemetry, write_job


@pytest.fixture
def sampled(tmp_path):
    telemetry = Telemetry({"time_ns": [EPOCH_NS, EPOCH_NS + 9], "power": 70})
    return write_job(
        tmp_path / "sampled", Process(kernels=[kernel("a", 0, 9)]), telemetry=telemetry
    )


@pytest.fixture
def plain(job):
    return job(Process(kernels=[kernel("b", 0, 9)]))


@pytest.mark.parametrize(
    ("form", "first_flags", "flags"),
    [("parquet", [], []), ("csv", [], []), ("csv", ["--gzip"], []), ("csv", [], ["--gzip"])],
)
def test_no_table_of_the_first_capture_is_left(
    export, tmp_path, sampled, plain, form, first_flags, flags
):
    export(sampled, form, tmp_path / "out", *first_flags)
    assert len(os.listdir(tmp_path / "out")) == 11
    said = export(plain, form, tmp_path / "out", *flags)
    export(plain, form, tmp_path / "fresh", *flags)
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "fresh"))
    assert "removed the rest of an earlier export" in said


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_what_gpufl_did_not_put_there_stays(export, tmp_path, sampled, plain, form):
    out = tmp_path / "out"
    export(sampled, form, out)
    (out / f"xids.{form}").rename(out / f"kept.{form}")
    (out / f"xids.{form}").symlink_to(f"kept.{form}")
    (out / "telemetry.csv").write_text("time_ns,pid,process\n1,2,3\n")
    pq.write_table(pa.table({"pid": [1], "process": [0]}), out / "telemetry.parquet")
    for name in ("kernels.csv.gz", "kernels.parquet.gz"):
        (out / name).write_text("not gzip")
    before = sorted(os.listdir(out))
    assert "removed" not in export(plain, form, out)
    assert sorted(os.listdir(out)) == before


def test_one_table_or_another_format_removes_nothing(export, tmp_path, sampled, plain):
    export(sampled, "parquet", tmp_path / "out")
    export(plain, "parquet", tmp_path / "out", "--table", "kernels")
    export(plain, "csv", tmp_path / "out")
    assert len(os.listdir(tmp_path / "out")) == 20


def ranks(job, start_ns, *numbers):
    kernels = [kernel("k", start_ns, start_ns + 9)]
    return job(*(Process(rank=rank, kernels=kernels) for rank in numbers))


def test_a_smaller_job_replaces_all_ranks_of_a_larger_one(export, job, tmp_path):
    out = tmp_path / "out"
    export(ranks(job, 0, 0, 1, 2), "chrome", out, "--per-rank")
    export(ranks(job, 10, 7), "chrome", out, "--per-rank")
    (out / "rank-9.json").write_text('{\n  "schemaVersion": 1,\n  "traceEvents": []\n}')
    export(ranks(job, 20, 0), "chrome", out, "--per-rank", "--gzip")
    assert sorted(os.listdir(out)) == ["rank-0.json.gz", "rank-7.json", "rank-9.json"]
