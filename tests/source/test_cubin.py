import re

import pytest
from support.compiled import compile_cubin, printed

from gpufl.source.cubin import Cubin

INDEXED_ARRAYS = """
extern "C" __global__ void k(int* at, int n) {
  int words[200];
  long pairs[50];
  char bytes[99];
  for (int i = 0; i < n; i++) words[at[i]] = pairs[at[i + 1]] = bytes[at[i + 2]] = i;
  at[0] = words[n] + pairs[n] + bytes[n] + words[3];
}
"""


@pytest.mark.parametrize("arch", [75, 90, 120])
def test_local_accesses_are_those_that_nvdisasm_shows(arch):
    cubin = Cubin(image := compile_cubin(INDEXED_ARRAYS, "k.cu", arch=arch))
    shown = [offset for offset, sass, _ in printed(image)["k"] if re.search("LDL|STL", sass)]
    assert len(shown) > 5
    assert cubin.local_accesses(cubin.functions["k"]).tolist() == shown
