// hard_cases mutual | while | range. It knows nothing of gpufl.
#include <cuda_profiler_api.h>

#include <cstdio>
#include <string>

__device__ unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// It gives up after five seconds.
__global__ void waiter(volatile int* flags) {
  for (const auto began = now_ns(); !flags[0] && now_ns() - began < 5'000'000'000;) {
  }
  flags[1] = flags[0];
}

__global__ void setter(volatile int* flags) { flags[0] = 1; }

__global__ void turn(cudaGraphConditionalHandle again, int* turns) {
  cudaGraphSetConditional(again, ++*turns < 13);
}

__global__ void step(int* count) { ++*count; }

void wait_for_each_other(int* flags) {
  cudaFuncAttributes loaded;
  cudaFuncGetAttributes(&loaded, setter);  // or lazy loading would deadlock them by itself
  cudaStream_t first, second;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  step<<<1, 1, 0, first>>>(flags + 2);
  waiter<<<1, 1, 0, first>>>(flags);
  setter<<<1, 1, 0, second>>>(flags);
}

void loop_in_a_graph(int* turns) {
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault);
  loop.conditional.type = cudaGraphCondTypeWhile;
  loop.conditional.size = 1;
  cudaGraphNode_t node;
  cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop);
  void* arguments[] = {&loop.conditional.handle, &turns};
  const cudaKernelNodeParams body = {reinterpret_cast<void*>(turn), 1, 1, 0, arguments};
  cudaGraphAddKernelNode(&node, loop.conditional.phGraph_out[0], nullptr, 0, &body);
  cudaGraphExec_t executable;
  cudaGraphInstantiate(&executable, graph);
  cudaGraphLaunch(executable, nullptr);
}

int main(int, char** argv) {
  int* values;
  cudaMallocHost(&values, 3 * sizeof *values);
  values[0] = values[1] = values[2] = 0;
  const std::string which = argv[1];
  if (which == "mutual") wait_for_each_other(values);
  if (which == "while") loop_in_a_graph(values + 1);
  for (int launch = 0; which == "range" && launch < 10; ++launch) {
    if (launch == 3) cudaProfilerStart();
    if (launch == 7) cudaProfilerStop();
    step<<<1, 1>>>(values + 1);
  }
  const cudaError_t status = cudaDeviceSynchronize();
  std::printf("%d\n", values[1]);
  return status;
}
