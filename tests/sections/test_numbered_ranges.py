"""Ranges whose names differ only in a counter share a row."""

import json

import numpy as np
import pytest
from support.made_up import Process, write_job
from support.timeline_rows import T0, call, filtered, kernel, marked, stored

import gpufl
from gpufl.cli import main
from gpufl.model.names.numbered_names import NumberedNames


def rows_of(names):
    numbered = NumberedNames(names)
    return sorted(numbered.label(index) for index in set(numbered.group_of.tolist()))


@pytest.mark.parametrize(
    ("form", "count"),
    [
        *(
            (form, 2)
            for form in ("step {}", "step_{}", "iter#{}", "ProfilerStep#{}", "trainStep{}")
        ),
        *((form, 2) for form in ("aten::mm, op_id = {}", "Epoch [{}/90]", "fp16 step_idx={}")),
        *((form, 10) for form in ("batch {}", "Linear#{}", "user_id {}")),
        *((form, 101) for form in ("{}", "{} tiles", "decode_{}", "writer {}")),
        *((form, 1001) for form in ("layer{}", "conv{}", "h.{}.mlp", "layer_idx={}")),
    ],
)
def test_a_number_is_a_counter_once_it_has_enough_values_for_its_word(form, count):
    names = [form.format(number) for number in range(count)]
    assert rows_of(names) == [form.format("*")]
    assert rows_of(names[1:]) == sorted(names[1:])


def test_each_number_of_a_name_is_judged_by_itself():
    names = [f"epoch {e}/step {s}/layer{n}" for e in (1, 2) for s in (1, 2, 3) for n in (1, 2)]
    others = ["step", "", "step 1", "epoch 9/step 9/layer7"]
    assert rows_of(names + others) == sorted(
        ["epoch */step */layer1", "epoch */step */layer2", *others]
    )


def training(steps, name="step {}", **more):
    """Each step's forward launches a kernel of 10 ns, and its backward one of 20 ns."""
    ranges, calls, kernels = [], [], []
    for step in steps:
        now, number = 100 * step, 3 * step
        ranges.append(marked(now, now + 90, name.format(step), number, flops=5, bytes=5))
        for at, phase in enumerate(("forward", "backward"), 1):
            start = now + 30 * at
            ranges.append(marked(start, start + 20, phase, number + at, parent_id=number))
            calls.append(call(start + 1, number + at))
            kernels.append(kernel(start + 5, start + 5 + 10 * at, phase, number + at))
    return Process(ranges=ranges, host_calls=calls, kernels=kernels, **more)


def tree(report):
    return {"/".join(each["path"]): (each["count"], each["gpu_ns"]) for each in report["ranges"]}


def steps(name, count):
    return {
        name: (count, 30 * count),
        f"{name}/backward": (count, 20 * count),
        f"{name}/forward": (count, 10 * count),
    }


def test_1500_steps_are_one_row_with_its_children_in_every_form(tmp_path, capsys):
    job = write_job(tmp_path / "job", training(range(1, 1501)))

    def report(form):
        assert main(["report", str(job), "--format", form]) == 0
        return capsys.readouterr().out

    summary = json.loads(report("json"))
    assert (tree(summary), summary["ranges_left_out"]) == (steps("step *", 1500), 0)
    assert [(each["path"], each["count"]) for each in summary["roofline"]["ranges"]] == [
        (["step *"], 1500)
    ]
    lines = report("text").partition("Ranges, with")[2].splitlines()[3:6]
    assert [line.partition("1,500")[0].rstrip() for line in lines] == [
        *("step *", "  backward", "  forward")
    ]
    assert "`step * / forward`" in report("markdown")
    assert "step *" in report("html")


def test_ranks_share_the_row_though_each_has_one_number(tmp_path):
    capture = stored(tmp_path, training([1], rank=0), training([2], rank=1))
    assert tree(filtered(capture)) == steps("step *", 2)
    assert tree(filtered(capture, ranks=[1])) == steps("step *", 1)


@pytest.mark.parametrize(
    ("patterns", "name", "count"),
    [
        (["step *"], "step *", 20),
        (["step 1"], "step 1", 1),
        (["^step 12$"], "step 12", 1),
        (["step 1", "step 2"], "step *", 2),
        (["step 1."], "step *", 10),
    ],
)
def test_range_takes_the_group_one_of_its_names_or_a_regex(tmp_path, patterns, name, count):
    capture = stored(tmp_path, training(range(1, 21)), training([30], "optimizer.step"))
    assert tree(filtered(capture, range=patterns)) == steps(name, count)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("pattern", "count"), [("iter(*)", 3), ("iter(2)", 1), ("mm [[8, 8]", 1)])
def test_a_printed_name_need_not_be_a_regex(tmp_path, pattern, count):
    capture = stored(tmp_path, training([1, 2, 3], "iter({})"), training([9], "mm [[8, 8]"))
    assert tree(filtered(capture, range=pattern)) == steps(pattern, count)
    with pytest.raises(gpufl.UsageError, match=r"has: forward; backward; iter\(\*\); mm"):
        filtered(capture, range="typo")


def test_the_range_that_misses_another_threads_work_is_named_by_its_group(tmp_path):
    process = Process(
        ranges=[marked(100 * n, 100 * n + 50, f"step {n}", n) for n in (1, 2)],
        host_calls=[call(100 * n + 5, n, thread=2) for n in (1, 2)],
        kernels=[kernel(100 * n + 9, 100 * n + 19, launch=n) for n in (1, 2)],
    )
    assert filtered(stored(tmp_path, process))["outside_ranges"]["other_thread_range"] == "step *"


def test_a_host_bound_loop_is_found_in_its_numbered_range(tmp_path):
    number = np.arange(1, 41)
    start = T0 + 10_000_000 * number
    process = Process(
        ranges={
            "name": [f"load batch {each}" for each in number],
            **{"start_ns": start, "end_ns": start + 8_000_000, "range_id": number, "thread": 1},
        },
        host_calls=[call(10_000_000 * n + 8_500_000, n) for n in range(1, 41)],
        kernels=[
            kernel(10_000_000 * n + 8_600_000, 10_000_000 * n + 9_900_000, launch=n)
            for n in range(1, 41)
        ],
    )
    findings = {each["kind"]: each for each in filtered(stored(tmp_path, process))["findings"]}
    assert findings["host_bound"]["measures"]["range"] == "load batch *"
