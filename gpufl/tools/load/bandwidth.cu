// Each thread handles one float4, since DRAM serves consecutive 16-byte accesses fastest.

__device__ float random_at(unsigned index) {
  unsigned bits = index * 0x9E3779B1u;
  bits = (bits ^ bits >> 15) * 0x85EBCA77u;
  return (bits ^ bits >> 13) * 0x1p-32f;
}

// Constant data would toggle no wires, and draw less power than real work does.
extern "C" __global__ void fill_random(float4* values) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  values[at] = make_float4(random_at(4 * at), random_at(4 * at + 1), random_at(4 * at + 2),
                           random_at(4 * at + 3));
}

// Two reads for each write turn the memory bus around less often than a copy does.
extern "C" __global__ void bandwidth_add(const float4* __restrict__ left,
                                         const float4* __restrict__ right,
                                         float4* __restrict__ sum) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 a = left[at], b = right[at];
  sum[at] = make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}
