// Replays a graph of 1,000 nodes as often as its argument says. Ten of the nodes are copies and ten
// are fills. At every tenth of the way, it prints the MiB in use on the host and on the GPU.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

__global__ void empty() {}

namespace {

constexpr int kernels = 980, transfers = 10;
constexpr size_t block_bytes = 1 << 20;

cudaGraphExec_t make_graph(cudaStream_t stream) {
  char *device = nullptr, *pinned = nullptr;
  cudaMalloc(&device, 2 * block_bytes);
  cudaMallocHost(&pinned, block_bytes);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  // The driver runs some copies and fills on a copy engine, and others as kernels of its own.
  cudaMemsetAsync(device, 0, block_bytes, stream);
  cudaMemcpyAsync(device, pinned, 4096, cudaMemcpyDefault, stream);
  for (int part = 0; part < transfers; ++part) {
    for (int kernel = 0; kernel < kernels / transfers; ++kernel) empty<<<1, 1, 0, stream>>>();
    if (part >= 2)
      cudaMemcpyAsync(device + block_bytes, device, 16 << part, cudaMemcpyDefault, stream);
    if (part >= 1) cudaMemsetAsync(device, part, 16 << part, stream);
  }
  cudaMemcpyAsync(pinned, device, 4096, cudaMemcpyDefault, stream);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  return executable;
}

void print_memory() {
  double pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  size_t free_bytes = 0, total_bytes = 0;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  std::printf("%.1f %.1f\n", resident_pages * getpagesize() / 0x1p20,
              (total_bytes - free_bytes) / 0x1p20);
  std::fflush(stdout);
}

}  // namespace

int main(int, char** arguments) {
  const int replays = std::atoi(arguments[1]);
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const cudaGraphExec_t graph = make_graph(stream);
  for (int done = 1; done <= replays; ++done) {
    cudaGraphLaunch(graph, stream);
    if (done % (replays / 10) == 0) print_memory();
  }
  return cudaDeviceSynchronize() || cudaGetLastError();
}
