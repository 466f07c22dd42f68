"""An option and a pass are each declared once, and all else follows from the declaration."""

import inspect
import itertools
import pydoc
import shutil
import sys
import typing

import pytest
from support.machine import DEPENDENCIES, ROOT

import gpufl
from gpufl.cli import build_parser, launch
from gpufl.model.passes import PASSES, Pass
from gpufl.record import native
from gpufl.record.launch_plan import plan_runs
from gpufl.record.options import OPTIONS, parse_passes
from gpufl.record.settings import Settings

NEW_OPTION = """
    stack_depth: Annotated[
        int | None, Option("keep N frames", "GPUFL_STACK_DEPTH", "N", passes=("pcsampling",))
    ]
"""
USES_IT = """
import contextlib, inspect, sys
import gpufl
from gpufl.cli import main
from gpufl.record import native

launch = ["launch", "-q", "--stack-depth=7", "--pass"]
main([*launch, "pcsampling", "printenv", "GPUFL_STACK_DEPTH"])
keywords = inspect.signature(gpufl.capture).parameters
print(main([*launch, "kernel", "true"]), "stack_depth" in keywords)
with contextlib.suppress(SystemExit):
    main(["launch", "--help"])
native.start = lambda variables: sys.exit(print(variables["GPUFL_STACK_DEPTH"]))
gpufl.capture("pcsampling", stack_depth=9).__enter__()
"""
# A value for each option that has a variable, as a keyword, as a flag and in the environment.
VALUES = [
    ("init_timeout", 1.5, "--init-timeout=1.5", "GPUFL_INJECT_LAUNCH_WAIT_MS=1500"),
    ("detach_cupti", True, "--detach-cupti", "GPUFL_DETACH_CUPTI=1"),
    ("max_size", "1MB", "--max-size=1MB", "GPUFL_MAX_SIZE=1000000"),
    ("keep_last", True, "--keep-last", "GPUFL_KEEP_LAST=1"),
    ("max_memory", 1 << 30, "--max-memory=1G", "GPUFL_MAX_MEMORY=1073741824"),
    ("hang_after", 0, "--hang-after=0", "GPUFL_HANG_AFTER_MS=0"),
    ("host_calls", False, "--no-host-calls", "GPUFL_HOST_CALLS=0"),
    ("graphs", "nodes", "--graphs=nodes", "GPUFL_GRAPHS=nodes"),
    ("exclusive", True, "--exclusive", "GPUFL_EXCLUSIVE=1"),
    ("sampling_period", 9, "--sampling-period=9", "GPUFL_SAMPLING_PERIOD=9"),
    ("sass_metrics", ["a", "b"], "--sass-metrics=a --sass-metrics=b", "GPUFL_SASS_METRICS=a,b"),
    ("memory_metrics", False, "--no-memory-metrics", "GPUFL_MEMORY_METRICS=0"),
    ("kernel", "gemm", "--kernel=gemm", "GPUFL_KERNEL=gemm"),
    ("skip_kernel", "nccl", "--skip-kernel=nccl", "GPUFL_SKIP_KERNEL=nccl"),
    ("launch_skip", 0, "--launch-skip=0", "GPUFL_LAUNCH_SKIP=0"),
    ("launch_count", 3, "--launch-count=3", "GPUFL_LAUNCH_COUNT=3"),
]


def test_one_declaration_gives_the_flag_the_keyword_and_the_variable(machine):
    package = machine.folder / "gpufl"
    shutil.copytree(ROOT / "gpufl", package, ignore=shutil.ignore_patterns("lib", "recorded"))
    (package / "lib").symlink_to(native.library_path().parent)
    source = package / "record" / "options.py"
    source.write_text(source.read_text().replace("\n    job: ", f"{NEW_OPTION}    job: "))
    result = machine.run([sys.executable, "-S", "-c", USES_IT], PYTHONPATH=DEPENDENCIES).ok()
    lines = result.out.splitlines()
    assert (lines[0], lines[1], lines[-1]) == ("7", "2 True", "9")
    assert "--stack-depth (stack_depth=) applies only to the pcsampling pass" in result.err
    section = result.out.partition("pcsampling pass:")[2].partition("sass pass:")[0]
    assert "--stack-depth N keep N frames" in " ".join(section.split())


@pytest.mark.parametrize(("name", "value", "flags", "entry"), VALUES)
def test_a_flag_and_its_keyword_change_one_variable_alike(name, value, flags, entry):
    arguments = launch.parse(build_parser(["launch"]), ["launch", *flags.split(), "true"])
    plain = Settings().variables(["kernel"]).items()
    for given in ({name: value}, vars(arguments)):
        changed = Settings(given=given).variables(["kernel"]).items() - plain
        assert [f"{variable}={text}" for variable, text in changed] == [entry]


def test_the_metrics_may_come_from_an_iterator():
    settings = Settings(("sass",), {"sass_metrics": iter(["sectors_mem_local"])})
    settings.check([["sass"]])
    assert settings.variables(["sass"])["GPUFL_SASS_METRICS"] == "sectors_mem_local"


def test_capture_shows_its_keywords_and_refuses_others():
    parameters = inspect.signature(gpufl.capture).parameters
    assert list(parameters) == ["passes", "output", *OPTIONS]
    assert typing.get_type_hints(gpufl.capture).keys() == {*parameters, "return"}
    assert "host_calls: bool = True" in pydoc.render_doc(gpufl.capture)
    for keyword in ("paused", "max_sise"):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
            gpufl.capture(**{keyword: 1})
    with pytest.raises(TypeError, match="positional"):
        gpufl.capture("kernel", None, 60, 14)


@pytest.mark.parametrize("pair", list(itertools.combinations(PASSES, 2)), ids="+".join)
def test_the_run_plan_and_the_library_agree_on_which_passes_share_a_run(pair):
    if plan_runs(pair, isolate=False) == [pair]:
        gpufl.capture(pair)
    else:
        with pytest.raises(gpufl.UsageError, match="cannot share a run"):
            gpufl.capture(pair)


def test_one_entry_puts_a_pass_into_the_plan_and_the_help(monkeypatch, capsys):
    monkeypatch.setitem(PASSES, "new", Pass("new", (), "", shares_run_with=("pcsampling",)))
    assert plan_runs(parse_passes("all"), isolate=True) == [
        ("kernel", "counters", "memory"),
        ("pcsampling", "new"),
        ("sass",),
    ]
    with pytest.raises(SystemExit):
        build_parser(["launch"]).parse_args(["launch", "--help"])
    assert "sass, new or all" in " ".join(capsys.readouterr().out.split())
