// Launches empty kernels as fast as the runtime takes them. This is a shared library, so that
// profilers that run inside Python see the launches.
#include <map>
#include <thread>
#include <vector>

__global__ void empty() {}

__global__ void spin(long long cycles) {
  for (const long long began = clock64(); clock64() - began < cycles;) {
  }
}

namespace {

constexpr int max_threads = 8;

cudaStream_t stream(int index) {
  static cudaStream_t made[max_threads];
  if (!made[index]) cudaStreamCreateWithFlags(&made[index], cudaStreamNonBlocking);
  return made[index];
}

void launch(cudaStream_t on, int count) {
  for (int done = 0; done < count; ++done) empty<<<1, 1, 0, on>>>();
}

int finish() {
  const cudaError_t error = cudaGetLastError();
  return error ? error : cudaDeviceSynchronize();
}

}  // namespace

// These return once the GPU has finished, with CUDA's error code.

extern "C" int storm(int threads, int launches_each) {
  if (threads == 1) {
    launch(stream(0), launches_each);
    return finish();
  }
  std::vector<std::thread> running;
  for (int index = 0; index < threads; ++index) {
    running.emplace_back(launch, stream(index % max_threads), launches_each);
  }
  for (auto& thread : running) thread.join();
  return finish();
}

// Each kernel lasts `microseconds`, or is empty. The first call for a length fixes `nodes`.
extern "C" int replay(int nodes, int microseconds, int replays) {
  static std::map<int, cudaGraphExec_t> executables;
  cudaGraphExec_t& executable = executables[microseconds];
  if (!executable) {
    int clock_khz = 0;
    cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, 0);
    cudaGraph_t graph;
    cudaStreamBeginCapture(stream(0), cudaStreamCaptureModeThreadLocal);
    if (microseconds == 0) launch(stream(0), nodes);
    for (int done = 0; microseconds > 0 && done < nodes; ++done) {
      spin<<<1, 1, 0, stream(0)>>>(microseconds * clock_khz / 1000);
    }
    cudaStreamEndCapture(stream(0), &graph);
    cudaGraphInstantiate(&executable, graph);
  }
  for (int done = 0; done < replays; ++done) cudaGraphLaunch(executable, stream(0));
  return finish();
}
