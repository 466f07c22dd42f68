"""Valid files with values that no writer should make."""

from format.handmade import kernel, process, report, row, write_capture


def test_non_user_samples_with_a_total_of_zero_give_a_report(tmp_path):
    chunks = process(row("pc_totals", non_user_samples=1), passes=["pcsampling"])
    assert not report(write_capture(tmp_path, chunks))["complete"]


def test_a_range_that_starts_at_time_zero_is_the_origin(tmp_path):
    chunks = process(row("ranges", end_ns=9), kernel(10), kernel(20))
    assert report(write_capture(tmp_path, chunks))["origin_ns"] == 0


def test_a_metric_named_like_a_column_gives_a_report(tmp_path):
    chunks = process(passes=["sass"], options={"sass_metrics": ["smsp__sass_pid"]})
    assert not report(write_capture(tmp_path, chunks))["complete"]
