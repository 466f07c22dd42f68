// A template with so many instances that its cubin is stored compressed. Only one of them runs.
#include <cstdio>
#include <utility>

template <int rounds>
__global__ void iterate(float* values) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  float value = values[at];
  for (int round = 0; round < 100 * rounds; ++round) value = value * value - 0.5f;
  values[at] = value;
}

template <int... rounds>
auto instance(int wanted, std::integer_sequence<int, rounds...>) {
  void (*const instances[])(float*) = {iterate<rounds + 1>...};
  return instances[wanted];
}

int main(int count, char**) {
  constexpr int blocks = 4096, threads = 256;
  float* values = nullptr;
  cudaMalloc(&values, blocks * threads * sizeof(float));
  cudaMemset(values, 0, blocks * threads * sizeof(float));
  const auto kernel = instance(60 + count, std::make_integer_sequence<int, 96>());
  for (int launch = 0; launch < 20; ++launch) kernel<<<blocks, threads>>>(values);
  std::puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
