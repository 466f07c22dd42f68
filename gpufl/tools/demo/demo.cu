// Three kernels, each held back by one thing.

// Each load's address is the last load's value, so a warp can only wait.
extern "C" __global__ void memory_latency(const unsigned* next, unsigned* result, int hops) {
  unsigned at = blockIdx.x * 4099;
  for (int hop = 0; hop < hops; ++hop) at = next[at];
  result[blockIdx.x * blockDim.x + threadIdx.x] = at;
}

// Independent double-precision chains keep the arithmetic pipe full.
extern "C" __global__ void arithmetic(float* result, int steps) {
  double a = threadIdx.x, b = a + 1, c = a + 2, d = a + 3;
  for (int step = 0; step < steps; ++step) {
    a = a * 0.999 + 0.1;
    b = b * 0.998 + 0.2;
    c = c * 0.997 + 0.3;
    d = d * 0.996 + 0.4;
  }
  result[blockIdx.x * blockDim.x + threadIdx.x] = a + b + c + d;
}

// One lane of each warp does nearly all the work while the other 31 stand by.
extern "C" __global__ void divergence(float* result, int steps) {
  const int own_steps = threadIdx.x % 32 == 0 ? steps : steps / 32;
  float value = threadIdx.x;
  for (int step = 0; step < own_steps; ++step) value = value * 0.999f + 0.1f;
  result[blockIdx.x * blockDim.x + threadIdx.x] = value;
}
