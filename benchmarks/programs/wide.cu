// Keeps every SM busy in 40 kernels of 1,000 instructions each, which CUPTI is slow to decode the
// samples of. This is a shared library, like storm.cu.
#include <utility>

#define TEN(text) text text text text text text text text text text
#define TWO_STEPS "fma.rn.f32 %0, %0, %1, %1; fma.rn.f32 %1, %1, %0, %0;\n"

__device__ long now_ns() {
  long ns;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns));
  return ns;
}

template <int number>
__global__ void __launch_bounds__(1024) wide(float* result, long ns) {
  float x = threadIdx.x + number, y = x + 1;
  for (const long began = now_ns(); now_ns() - began < ns;) {
#pragma unroll
    for (int part = 0; part < 5; ++part) asm volatile(TEN(TEN(TWO_STEPS)) : "+f"(x), "+f"(y));
  }
  if (result) *result = y;
}

template <int... numbers>
void launch_all(std::integer_sequence<int, numbers...>, int blocks) {
  constexpr long ns = 100'000'000 / sizeof...(numbers);
  ((wide<numbers><<<blocks, 1024>>>(nullptr, ns)), ...);
}

// Each round takes 0.1 s. This returns once the GPU has finished, with CUDA's error code.
extern "C" int run_wide(int rounds) {
  int sms = 0;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  while (rounds-- > 0) launch_all(std::make_integer_sequence<int, 40>(), sms);
  const cudaError_t error = cudaGetLastError();
  return error ? error : cudaDeviceSynchronize();
}
