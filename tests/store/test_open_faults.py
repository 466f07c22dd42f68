"""Valid files that the analysis fails on. With each fix, shorten OPEN_FAULTS in test_fuzz.py."""

import pytest
from store.handmade import process, report, row, write_capture

pytestmark = pytest.mark.xfail(reason="a fault in gpufl.analysis", strict=False)


def test_non_user_samples_with_a_total_of_zero_give_a_report(tmp_path):
    chunks = process(row("pc_totals", non_user_samples=1), passes=["pcsampling"])
    assert not report(write_capture(tmp_path, chunks))["complete"]


def test_a_metric_named_like_a_column_gives_a_report(tmp_path):
    chunks = process(passes=["sass"], options={"sass_metrics": ["smsp__sass_pid"]})
    assert not report(write_capture(tmp_path, chunks))["complete"]
