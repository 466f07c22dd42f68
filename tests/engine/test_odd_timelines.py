import io
import json

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.made_up import Process
from support.timeline_rows import ALL_REDUCE, T0, filtered, stored

import gpufl
from gpufl.reporters.text.report import write_text

TIME = st.sampled_from([0, 1, T0, T0 + 5, T0 + 10**6, T0 + 10**7, 2**63 - 1])
NUMBER = st.sampled_from([0, 1, 2, 2**31, 2**63 - 1, 2**64 - 1])
NAME = st.sampled_from(["", "a", ALL_REDUCE, "cudaDeviceSynchronize"])


def rows(numbers, *texts):
    fields = dict.fromkeys(numbers.split(), NUMBER) | dict.fromkeys(texts, NAME)
    columns = {"start_ns": TIME, "end_ns": TIME, **fields}
    return st.lists(st.fixed_dictionaries(columns), max_size=5)


WORK = "correlation_id graph_id graph_node_id device"
WINDOW = st.fixed_dictionaries(
    {"note": st.just("window"), "open": st.booleans(), "realtime_ns": TIME}
)
PROCESS = st.builds(
    Process,
    kernels=rows(f"{WORK} block_x registers", "symbol"),
    memcpys=rows(WORK, "kind"),
    host_calls=rows("correlation_id thread", "name"),
    ranges=rows("range_id parent_id thread all_threads cut flops", "name"),
    rank=st.sampled_from([None, 0, 1]),
    host=st.sampled_from("ab"),
    notes=st.lists(WINDOW, max_size=3),
    options=st.sampled_from([{}, {"windows": "manual"}, {"host_calls": False}]),
)
SELECTION = st.sampled_from([{}, {"start_ns": 3}, {"end_ns": 10**6}, {"range": ""}, {"ranks": {1}}])


# Shrinking these takes minutes.
@settings(max_examples=60, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.lists(PROCESS, min_size=1, max_size=3), SELECTION)
def test_impossible_times_and_ids_still_give_a_report_whose_parts_add_up(
    tmp_path_factory, processes, selection
):
    capture = stored(tmp_path_factory.getbasetemp(), *processes)
    try:
        report = filtered(capture, **selection)
    except gpufl.UsageError:
        assert selection
        return
    json.dumps(report, allow_nan=False)
    write_text(report, io.StringIO(), 0)
    for each in report["time"]:
        parts = [each[f"{part}_ns"] for part in ("compute", "communication", "copies", "idle")]
        assert min(parts) >= 0
        assert sum(parts) == each["span_ns"]
