"""The stacks of XLA's work, from the texts that it registers with NVTX."""

import pytest
from scenarios.attribution import build_annotated
from support.compiled_stacks import kernel_stacks

from gpufl.engine.stacks.frames import Kind

PRELUDE = "from stacks.xla_cases import *; context = start()"


@pytest.fixture(autouse=True)
def library(machine):
    build_annotated(machine, "xla_ranges")


def stacks_by_kernel(result):
    """Return each kernel's stack in words, without the frames of the test's own helpers."""

    def word(frame):
        if frame.kind == Kind.PYTHON:
            return None if "/tests/programs/" in frame.file else f"{frame.name}:{frame.line}"
        return {Kind.BACKWARD: "backward", Kind.COMPILED: frame.name}.get(frame.kind)

    names = result.capture.kernels["name"].to_pylist()
    found = {}
    for name, (stack, _) in zip(names, kernel_stacks(result.path), strict=True):
        found.setdefault(name, set()).add(" ".join(filter(None, map(word, stack))))
    return {name: " | ".join(sorted(stacks)) for name, stacks in found.items()}


def test_work_has_the_line_that_was_traced_beneath_the_line_that_called(machine):
    result = machine.launch(f"""{PRELUDE}
def first(): return compile_step()
def later(): step.run()
def matmul(): return compile_eagerly()  # Its name does not make it the function that was jitted.
step = first()
later()
nvtx.push(*step.instructions["loop"]); nvtx.push_text(b"Thunk:#hlo_op=command_buffer#")
launch("in_loop"); nvtx.pop(); nvtx.pop(); launch("outside")
call("cuGraphLaunch", step.build_graph("dot", "grad"), new_stream())
eager = matmul(); eager.run()
nvtx.push_text(b"XlaCompile:#module=jit_step#")
launch_without_python(context, b"XlaPass:#name=dce#", "tuning")
launch_without_python(context, b"transfer", "beside")
nvtx.pop(); launch_without_python(context, b"XlaPass:#name=dce#", "after"); sync()
    """).whole()
    called = "<module>:7 later:4"
    gradient = "backward jit(step)/transpose(jvp())/dot_general"
    assert stacks_by_kernel(result) == {
        "dot": f"{called} step:30 loss:20 jit(step)/jvp(é,#)/dot_general",
        "grad": f"{called} step:30 loss:20 {gradient}",
        "transposed": f"{called} step:30 loss:20 jit(step)/jvp()/transpose",
        "loop": f"{called} step:30 loss:21 jit(step)/while",
        "body": f"{called} step:30 loss:21 f:9 jit(step)/while/body/mul",
        "labelled": f"{called} step:30 loss:23 jit(step)/tanh",
        "alike": f"{called} step:30 loss:23 jit(step)/add",
        "inner": f"{called} step:30 loss:23 jit(step)/add",
        "ambiguous": f"{called} step:30 jit(step)/add",
        "unlabelled": f"{called} step:30 unlabelled",
        "unknown": f"{called} unknown",
        "cut": f"{called} jit(step)/tanh",
        "in_loop": "<module>:9 step:30 loss:21 jit(step)/while",
        "outside": "<module>:9",
        "dot_in_graph": "<module>:10 step:30 loss:20 jit(step)/jvp(é,#)/dot_general",
        "grad_in_graph": f"<module>:10 step:30 loss:20 {gradient}",
        "eager": "<module>:11 jit(matmul)/dot_general",
        "tuning": "<module>:12 XLA autotuning",
        "beside": "",
        "after": "",
    }
    assert "/home/me/a:1 b/módel.py" in {each["file"] for each in result.summary["call_sites"]}
    titles = result.capture.ranges["name"].to_pylist()
    assert "Thunk:#name=jit(step)/tanh,hlo_op=labelled,unique_hlo_op_id=3#" in titles
    assert "XlaModule:#hlo_module=jit_step,program_id=7#" in titles
    assert result.capture.payloads.num_rows == 0


def test_code_that_is_compiled_between_captures_keeps_its_lines_and_not_its_hlo(machine):
    result = machine.python(f"""{PRELUDE}
with gpufl.capture(): launch("warm")
before = resident_mib()
for _ in range(700): step = compile_step()
say(resident_mib() - before)
with gpufl.capture(output=OUT): step.run("labelled")
    """).whole()
    assert stacks_by_kernel(result) == {"labelled": "<module>:9 step:30 loss:23 jit(step)/tanh"}
    assert float(result.out) < 10  # The HLO alone is 40 MiB.


def test_lines_from_jaxs_cache_are_taken_only_if_they_are_part_of_its_key(machine):
    program = f"{PRELUDE}; compile_step(from_cache=True).run('labelled'); sync()"
    stale = machine.launch(program).whole()
    assert stacks_by_kernel(stale) == {"labelled": "<module>:2 jit(step)/tanh"}
    assert "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY=1" in stale.warnings
    keyed = machine.launch(program, JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY="True").whole()
    assert stacks_by_kernel(keyed) == {"labelled": "<module>:2 step:30 loss:23 jit(step)/tanh"}
    assert "JAX" not in keyed.warnings


def test_without_stacks_the_ranges_keep_their_titles(machine):
    result = machine.launch(f"{PRELUDE}; compile_step().run('unknown'); sync()", "--no-stacks")
    assert result.whole().capture.frames.num_rows == 0
    assert result.capture.ranges["name"][1].as_py() == "Thunk:#hlo_op=unknown,unique_hlo_op_id=3#"
