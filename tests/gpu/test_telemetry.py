import pytest


@pytest.mark.parametrize("fields", ["counters", "throughput"])
def test_pcie_rates_without_gpm_agree_with_the_bytes_moved(machine, fields):
    program = f"""
        from gpufl.device import identity, queries, sampler
        if {fields == "throughput"}:
            queries._PCIE_BYTES = (9999, 9999)  # as on a driver that lacks them
        start()
        size, ours, theirs = c_size_t(256 << 20), c_void_p(), c_void_p()
        call("cuMemHostAlloc", byref(ours), size, 0); call("cuMemAlloc_v2", byref(theirs), size)
        reader = sampler.Sampler(identity.machine_gpus(), ["pcie_tx", "pcie_rx"])
        sync(); began, rates = time.monotonic(), []
        for _ in range(150):
            call("cuMemcpyHtoDAsync_v2", theirs, ours, size, None)
        first, cpu = time.monotonic(), time.process_time()
        for _ in range(8):
            rates.append(reader.read()[0].values["pcie_rx"])
        cost = (time.monotonic() - first) / 8, (time.process_time() - cpu) / 8
        sync(); moved = 150 * size.value / (time.monotonic() - began)
        say(min(rates) / moved, max(rates) / moved, *cost)
    """
    least, most, seconds, cpu = map(float, machine.run(machine.program(program)).ok().out.split())
    print(f"{least:.3f} to {most:.3f} times the bytes; {seconds:.4f} s, {cpu:.5f} s of CPU a read")
    assert 0.8 < least <= most < 1.2
