// Launches work in each way that a CUDA program does. A comment with @ names its line.
#include <cublas_v2.h>
#include <thrust/device_ptr.h>
#include <thrust/fill.h>

#include <thread>

#define APART __attribute__((noinline))

__global__ void plain(float* x) { x[threadIdx.x] *= 2; }
template <class T>
__global__ void generic(T* x, T by) {
  x[threadIdx.x] += by;
}
namespace {
__global__ void unnamed(float* x) { x[0] = 1; }
}  // namespace
extern "C" __global__ void unmangled(float* x) { x[0] = 2; }
__global__ void last(float* x) { x[0] = 3; }
__global__ void captured(float* x) { x[0] = 4; }
__global__ void threaded(float* x) { x[0] = 5; }
template <class Body>
__global__ void with_lambda(Body body) {
  body();
}

APART void launches(float* x) {
  plain<<<1, 32>>>(x);                                  // @plain
  generic<<<1, 32>>>(x, 1.0f);                          // @generic
  unnamed<<<1, 1>>>(x);                                 // @unnamed
  unmangled<<<1, 1>>>(x);                               // @unmangled
  with_lambda<<<1, 1>>>([=] __device__ { x[0] = 6; });  // @with_lambda
  last<<<1, 1>>>(x);                                    // @last
}

APART void libraries(float* x, cublasHandle_t handle) {
  const float one = 1;
  thrust::fill_n(thrust::device_pointer_cast(x), 1 << 16, 7.0f);  // @thrust
  cublasSaxpy(handle, 1 << 12, &one, x, 1, x + (1 << 12), 1);     // @cublas
}

APART void graph(float* x) {
  cudaStream_t stream;
  cudaGraph_t nodes;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  captured<<<1, 1, 0, stream>>>(x);  // @captured
  cudaStreamEndCapture(stream, &nodes);
  cudaGraphInstantiate(&executable, nodes, 0);
  for (int turn = 0; turn < 3; ++turn) cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);  // @wait
}

APART void worker(float* x) {
  threaded<<<1, 1>>>(x);  // @threaded
  cudaGetLastError();
}

int main() {
  float *x, result;
  cublasHandle_t handle;
  cudaMalloc(&x, 1 << 20);
  cublasCreate(&handle);
  launches(x);
  libraries(x, handle);
  graph(x);
  std::thread(worker, x).join();
  return cudaMemcpy(&result, x, sizeof result, cudaMemcpyDeviceToHost);  // @copy
}
