"""A large cubin is stored compressed, and still gives its lines and its SASS."""

import subprocess
from pathlib import Path


def test_a_large_cubin_is_compressed_and_listed(machine):
    source, program = Path(__file__).with_name("instances.cu"), machine.folder / "instances"
    subprocess.run(["nvcc", "-O3", "-lineinfo", "-arch=native", source, "-o", program], check=True)
    result = machine.launch([program], "--pass", "pcsampling,sass").whole()
    (cubin,) = result.path.glob("cubins/*")
    assert cubin.suffix == ".zst"
    (listing,) = result.capture.listings("iterate")
    assert "value * value" in result.column("lines")[listing["name"]][0]["text"]
    assert any("FFMA" in each["sass"] and each["samples"] for each in listing["instructions"])
