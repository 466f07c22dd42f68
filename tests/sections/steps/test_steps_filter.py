"""--steps selects the same rows in every command, and the tables say each row's step."""

import csv
import json

import pytest
from support.made_up import write_job
from support.played.made_up_loops import KERNEL_NS, Program

import gpufl
from gpufl.cli import main


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The host runs ahead of the GPU, and the first three of the ten steps are slow."""
    program = Program()
    with program.range("main"):
        program.launch("prepare")
        for number in range(10):
            with program.range("forward"):
                program.launch("a", "b", ns=KERNEL_NS * (9 if number < 3 else 5))
            program.launch("c")
        program.launch("finish")
    return write_job(tmp_path_factory.mktemp("steps") / "job", program.process())


@pytest.mark.parametrize(
    ("steps", "count", "kernels"),
    [("steady", 7, 21), ("all", 10, 32), ("2-4", 3, 9), (7, 1, 3), ("0,8-", 3, 9)],
)
def test_steps_are_selected_and_judged(job, steps, count, kernels):
    summary = gpufl.open(job).summary(steps=steps)
    assert (summary["steps"]["count"], summary["steps"]["total"]) == (count, 10)
    assert summary["processes"][0]["launches"] == kernels
    assert (summary["filter"] or {}).get("steps") == (None if steps == "all" else str(steps))


def test_the_selection_spans_just_its_steps(job):
    summary = gpufl.open(job).summary(steps="4-6")
    assert summary["time"][0]["span_ns"] == 3 * summary["steps"]["median_ns"]
    assert gpufl.open(job).summary(steps="4-6", range="forward")["processes"][0]["launches"] == 6


def test_without_the_flag_the_released_keys_cover_the_whole_run(job):
    summary = gpufl.open(job).summary()
    assert (summary["filter"], summary["processes"][0]["launches"]) == (None, 32)
    assert (summary["steps"]["count"], summary["steps"]["after_ns"]) == (7, KERNEL_NS)


def test_tables_have_each_rows_step(job):
    capture, each_thrice = gpufl.open(job), [n // 3 for n in range(30)]
    assert capture.kernels["step"].to_pylist() == [None, *each_thrice, None]
    assert capture.host_calls["step"].to_pylist() == [None, *each_thrice, None]
    assert capture.ranges["step"].to_pylist() == [*range(10), None]


def test_exports_and_comparisons_take_the_flag(job, tmp_path, capsys):
    file = tmp_path / "kernels.csv"
    assert main(["export", str(job), "--steps", "3", "--steps", "5", "-o", str(file)]) == 0
    with file.open() as rows:
        assert [row["step"] for row in csv.DictReader(rows)] == list("333555")
    capsys.readouterr()
    assert main(["diff", str(job), str(job), "--steps", "3-5", "--format", "json"]) == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert sorted(each["name"] for each in kernels) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--steps", "5-3"], "--steps takes steady, all, or numbers"),
        (["--steps", "steady,3"], "--steps takes steady, all, or numbers"),
        (["--steps", ""], "--steps takes steady, all, or numbers"),
        (["--steps", "10-12"], "The capture has steps 0-9."),
        (["--steps", "9", "--to", "30us"], "no work within the other filters"),
        (["--steps", "9", "--from", "9s"], "No selected GPU work ran between"),
    ],
)
def test_a_choice_that_selects_nothing_says_why(job, capsys, flags, message):
    assert main(["report", str(job), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_run_without_steps_has_none_to_select(tmp_path):
    program = Program()
    program.launch("a", "b", "c", "d")
    capture = gpufl.open(write_job(tmp_path, program.process()))
    assert capture.summary()["steps"] is capture.summary(steps="all")["steps"] is None
    assert capture.kernels["step"].null_count == 4
    with pytest.raises(gpufl.UsageError, match="no work in this capture repeats"):
        capture.summary(steps="steady")
