// Each thread handles 16 bytes. The buffers are a whole number of blocks, so no bounds are checked.

// Writes words that differ from their neighbours, and that the host can predict.
extern "C" __global__ void bandwidth_fill(uint4* to, unsigned factor) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned first = 4 * at * factor;
  to[at] = make_uint4(first, first + factor, first + 2 * factor, first + 3 * factor);
}

extern "C" __global__ void bandwidth_copy(uint4* __restrict__ to, const uint4* __restrict__ from) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  to[at] = from[at];
}
