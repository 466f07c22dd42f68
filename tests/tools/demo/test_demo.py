import gpufl


def test_with_no_gpu_the_demo_shows_a_recording_and_names_the_card(machine):
    path = machine.new_path()
    lines = machine.gpufl("demo", "-o", path, FAKE_DEVICES=0).ok().out.splitlines()
    assert "recorded earlier on an NVIDIA H100" in lines[0]
    assert lines[3].startswith("Capture complete: ")
    assert gpufl.open(path).summary()["complete"]


def test_with_a_gpu_that_refuses_the_demo_fails_and_shows_no_recording(machine):
    result = machine.gpufl("demo", FAKE_FAIL="cuptiProfilerInitialize=35")
    assert (result.status, result.out) == (125, "")
    assert "insufficient_privileges" in result.err
