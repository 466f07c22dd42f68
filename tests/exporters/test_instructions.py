"""The `pc_samples` and `sass` tables, which sum the stored increments by instruction."""

from support.made_up import Process, write_job

import gpufl


def rows(table, *columns):
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


def test_samples_are_summed_by_process_instruction_and_stall_in_recorded_order(tmp_path):
    samples = [
        {"symbol": "_Z1fi", "pc_offset": offset, "stall": stall, "samples": 5, "context": 0}
        for offset, stall in [(32, "wait"), (16, "wait"), (32, "drain"), (32, "wait")]
    ]
    whole = Process(pc_samples=samples, passes=("pcsampling",))
    lacking = Process(pc_samples=samples[:1], passes=("pcsampling",), lacks=("context",))
    table = gpufl.open(write_job(tmp_path, whole, lacking)).pc_samples
    assert rows(table, "process", "context", "pc_offset", "stall", "samples") == [
        (0, 0, 32, "wait", 10),
        (0, 0, 16, "wait", 5),
        (0, 0, 32, "drain", 5),
        (1, None, 32, "wait", 5),
    ]
    assert set(rows(table, "name", "symbol")) == {("f(int)", "_Z1fi")}


def test_counts_have_a_column_for_each_metric_with_0_where_no_row_was_stored(tmp_path):
    counts = [
        {"symbol": "k", "pc_offset": offset, "metric": f"smsp__sass_{metric}", "value": 3}
        for offset, metric in [(16, "inst_executed"), (0, "sectors"), (16, "inst_executed")]
    ]
    options = {"sass_metrics": ["smsp__sass_sectors"]}
    job = write_job(tmp_path, Process(sass_counts=counts, passes=("sass",), options=options))
    columns = ("pc_offset", "inst_executed", "thread_inst_executed", "sectors")
    assert rows(gpufl.open(job).sass, *columns) == [(0, 0, 0, 3), (16, 6, 0, 0)]
