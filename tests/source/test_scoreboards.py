from support.compiled import (
    capture_of,
    compile_cubin,
    listings,
    offset_of,
    printed,
    sample,
)


def test_a_wait_points_at_its_own_load_also_round_a_loop(tmp_path):
    source = """extern "C" __global__ void k(float* out, const float* a, const float* b, int n) {
      __shared__ float tile[64];
      float sum = 0, next = a[0];
      tile[threadIdx.x] = n;
      __syncthreads();
      #pragma unroll 1
      for (int i = 0; i < n; i++) {
        sum = fmaxf(sum, next);
        next = b[__float_as_int(sum)];
      }
      out[0] = sum * tile[n];
    }"""
    cubin = compile_cubin(source, "k.cu")
    samples = [
        sample(cubin, "k", offset, 1, stall)
        for offset, _, _ in printed(cubin)["k"]
        for stall in [
            "short_scoreboard" if offset == offset_of(cubin, "k", "FMUL") else "long_scoreboard"
        ]
    ]
    (listing,) = listings(capture_of(tmp_path, [cubin], samples), ["k"])
    code = {each["offset"]: each for each in listing["instructions"]}

    def awaited(pattern):
        waits = code[offset_of(cubin, "k", pattern)]["waits_for"]
        return [(code[at]["sass"].split()[0][:3], code[at]["line"]) for at in waits]

    assert awaited("FMNMX") == [("LDG", 3), ("LDG", 9)]
    assert awaited("FMUL") == [("LDS", 11)]
    assert awaited("STG") == []
