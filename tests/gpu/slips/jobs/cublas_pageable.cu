// Batches of inference with cuBLAS, which are uploaded from pageable memory.
#include <cublas_v2.h>
#include <cuda_fp16.h>

#include <cstring>

#include "clock.h"

int main(int arguments, char**) {
  Clock clock;
  constexpr int side = 8192;
  constexpr size_t bytes = sizeof(__half) * side * side;
  void* batch = nullptr;
  if (arguments > 1) {
    cudaMallocHost(&batch, bytes);
  } else {
    batch = std::malloc(bytes);
  }
  std::memset(batch, 0, bytes);
  __half *input, *weight, *output;
  for (__half** each : {&input, &weight, &output}) cudaMalloc(each, bytes);
  cudaMemset(weight, 0, bytes);
  cublasHandle_t blas;
  cublasCreate(&blas);
  const __half one = 1, zero = 0;
  for (int step = 0; step < 40; ++step) {
    cudaMemcpy(input, batch, bytes, cudaMemcpyHostToDevice);  // slip
    for (int layer = 0; layer < 4; ++layer) {
      cublasHgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, weight, side, input, side,
                  &zero, output, side);
    }
    cudaDeviceSynchronize();
    clock.tick();
  }
}
