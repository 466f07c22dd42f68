"""Long runs, in bounded memory and space."""

import json

import pytest

STORM = "start(); graph(*['early'] * 100)(3000); graph(*['late'] * 100)(10); sync(); say('done')"


def bytes_on_disk(result):
    return sum(file.stat().st_size for file in result.path.glob("*.gpufl*"))


class Bounds:
    def test_max_size_ends_the_recording_and_not_the_job(self, machine):
        result = machine.launch(STORM, "--max-size", "500K").ok()
        assert result.out == "done\n"
        assert 490 << 10 < bytes_on_disk(result) <= 500 << 10
        assert list(result.column("launches")) == ["early"]
        assert (result.summary["complete"], result.process["end"]) == (False, "clean")
        assert result.process["stopped_early"]
        assert result.warnings.count("reached --max-size") == 1

    def test_keep_last_keeps_the_newest_and_counts_the_rest(self, machine):
        result = machine.launch(STORM, "--max-size", "500K", "--keep-last").ok()
        assert 400 << 10 < bytes_on_disk(result) <= 500 << 10
        assert result.column("launches")["late"] == 1000
        assert result.capture.kernels.num_rows + result.process["dropped"] == 301_000
        assert not result.summary["complete"]
        assert not result.process["stopped_early"]
        assert "gave up its oldest" in result.warnings

    @pytest.mark.skip_sanitized(reason="it measures memory")
    @pytest.mark.parametrize("slow", [1, 200])
    def test_records_held_back_by_a_slow_stream_stay_under_the_cap(self, machine, slow):
        program = f"""
            start(); replay = graph(*["k"] * 1000)
            launch("long", {slow}, ms={3000 / slow}, stream=new_stream())
            for _ in range(150):
                replay(1); time.sleep(0.01)
            sync()
        """
        result = machine.launch(program, "--max-memory", "32M").ok()
        assert result.column("launches") == {"k": 150_000, "long": slow}
        assert "held back so many records" in result.warnings

    @pytest.mark.skip_sanitized(reason="it measures memory")
    @pytest.mark.timeout(300)  # a real sampler takes over half a second to arm
    @pytest.mark.parametrize(
        ("passes", "key"),
        [("kernel", "launches"), ("sass", "sass_launches"), ("pcsampling", "samples")],
    )
    def test_two_hundred_captures_are_each_exact_in_flat_memory(self, machine, passes, key):
        result = machine.python(f"""
            import json
            start(); launch("k")
            paths, resident = [], []
            for number in range(200):
                with gpufl.capture({passes!r}) as capture:
                    launch("k", 1 + number % 5, ms=0.5)
                paths.append(capture.path)
                resident.append(resident_mib())
            summaries = [gpufl.open(path).summary() for path in paths]
            assert all(summary["complete"] for summary in summaries)
            say(json.dumps([resident, [each["kernels"][0][{key!r}] for each in summaries]]))
        """)
        resident, counts = json.loads(result.ok().out)
        growth = max(resident[150:]) - max(resident[:50])
        print(f"{passes}: {growth:.1f} MiB from captures 1-50 to 151-200")
        assert all(counts) if passes == "pcsampling" else counts == [1, 2, 3, 4, 5] * 40
        assert growth < 8

    @pytest.mark.skip_sanitized(reason="it measures memory")
    def test_sampling_at_a_long_period_adds_little_host_memory(self, machine):
        program = """
            start(); launch("k")
            capture = gpufl.capture("pcsampling", OUT, sampling_period=17)
            before = resident_mib()
            with capture:
                launch("k", 5, ms=10); sync()
                say(resident_mib() - before)
        """
        result = machine.python(program, FAKE_REAL_SIZES=1, FAKE_SMS=132, FAKE_PERIOD=17).whole()
        print(f"sampling adds {float(result.out):.0f} MiB of host memory")
        # CUPTI's own size of buffer would add 512 MiB, and the zeros of PerfWorks another 85.
        assert float(result.out) < 160
        assert result.column("samples")["k"] > 0

    @pytest.mark.skip_sanitized(reason="it measures memory")
    def test_ten_million_kernels_and_an_exception_keep_memory_flat_and_the_capture(self, machine):
        result = machine.python("""
            start(); replay = graph(*["k"] * 1000)
            with gpufl.capture("kernel", OUT):
                for _ in range(10):
                    replay(1000)
                    say(resident_mib())
                raise KeyError("mine")
        """)
        assert result.err.endswith("KeyError: 'mine'\n")
        resident = list(map(float, result.out.split()))
        print(f"{max(resident) - resident[0]:.1f} MiB from 1 to 10 million kernels")
        # Memory rises when the disk falls behind, by up to the queue's share of the cap.
        assert max(resident) - resident[0] < 100
        assert result.column("launches")["k"] + result.process["dropped"] == 10_000_000
        for file in result.path.glob("*.gpufl"):
            file.unlink()
