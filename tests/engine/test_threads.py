from pathlib import Path

CAPTURES = Path(__file__).parents[1] / "compatibility" / "format1"


def test_a_summary_starts_no_thread_that_could_abort_the_interpreters_exit(machine):
    result = machine.python(f"""
        import pyarrow.compute, numpy
        pyarrow.array([1] * 1000).take([0])  # starts the allocator's own threads
        threads = set(os.listdir("/proc/self/task"))
        for name in ("all-passes", "terminated"):
            gpufl.open({str(CAPTURES)!r} + "/" + name).summary()
        say(len(set(os.listdir("/proc/self/task")) - threads))
    """)
    assert result.ok().out == "0\n"
