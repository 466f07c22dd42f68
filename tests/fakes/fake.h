// What the stand-in driver and the stand-in CUPTI share. Tests steer both through variables:
//
//   FAKE_FAIL=name=code[@n],...   the call returns `code`, from its nth use on
//   FAKE_DELAY=name=ms[@n],...    the call first sleeps
//   FAKE_NAME, FAKE_DRIVER_VERSION, FAKE_CUPTI_VERSION, FAKE_STALL_REASONS,
//   FAKE_DROPPED_RECORDS, FAKE_DROPPED_SAMPLES, FAKE_PCS (distinct PCs per launch),
//   FAKE_PERIOD (the one sampling period that is accepted), FAKE_OVERFLOW (of the last samples),
//   FAKE_FREE_MIB (of device memory), FAKE_CUBIN_BYTES (of padding in each cubin),
//   FAKE_HIDE_PENDING (a CUPTI whose lent buffers show no pending records),
//   FAKE_LOST_REPLAYS (how many whole replays get no record, and are not counted as dropped)
//   FAKE_MISTIMED_REPLAYS (how many get a start that is after their end)
//
// A kernel whose name starts with "fault" kills its context. board.h and disk.cpp have variables of
// their own.
#pragma once

#include <cupti.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct CUctx_st {
  uint32_t id, device;
  std::atomic<bool> alive{false}, sampler_switching{false};
  std::atomic<uint64_t> busy_until{0}, faults_at{UINT64_MAX};
};

struct CUmod_st {
  uint32_t id;
  std::string cubin;  // It is overwritten when the module is unloaded.
  bool takes_duration, overlooked_by_sass;
  // The strings that the driver hands out. An unload overwrites them too.
  std::deque<std::string> names;
};

struct CUfunc_st {
  std::string name;
  bool takes_duration, overlooked_by_sass;
  CUmodule module;
  const char* drivers_name = nullptr;
  bool launched = false, sampled = false;
  // In this epoch, which lasts until cuptiFinalize, PC sampling takes the kernel for non-user code.
  int unplaceable_in_epoch = -1;
  int max_dynamic_shared = INT32_MAX;
};

namespace fake {

constexpr uint32_t default_stream = 7;

struct Work {
  CUpti_ActivityKind kind;
  CUcontext context;
  uint32_t stream, correlation, graph, node;
  uint64_t start, end, duration;
  CUfunction function;
  unsigned grid[3], block[3], cluster[3], shared;
  uint64_t bytes;
  uint32_t value;   // A fill's value, or the kind of a copy or a call.
  uint32_t copies;  // The number of copies in a batch.
  bool managed;
};

}  // namespace fake

struct CUgraphNode_st {
  fake::Work work;
  uint64_t id = 0;
  CUgraph child = nullptr;
  CUDA_HOST_NODE_PARAMS host{};
  void* argument = nullptr;
  bool enabled = true;
  CUgraphNode original = nullptr;  // It is the node that this one was cloned from.
};
struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
  bool invalidated = false;
  uint32_t id = 0;
};
struct CUgraphExec_st {
  std::vector<CUgraphNode> nodes;
  uint32_t id;
  bool patchable;  // True only if it was instantiated while SASS metrics were on.
  uint64_t flags = 0;
  bool is_ready_for_graph_trace = false;  // That kind was on when it was instantiated.
};

namespace fake {

// The stand-in CUPTI registers these, and the stand-in driver calls them as things happen.
struct Hooks {
  void (*api)(CUpti_CallbackId, const CUpti_CallbackData&);
  void (*context)(CUpti_CallbackId, CUcontext);
  void (*launching)(CUcontext, CUfunction);
  void (*module)(CUpti_CallbackId, CUcontext, CUmodule);
  void (*node)(CUpti_CallbackId, CUgraphNode, CUgraphNode original);
  void (*work)(const Work&);
  void (*unloaded)(CUmodule);
  bool (*counts)(CUcontext);
  bool (*overlooks_module)(CUcontext);
  bool (*traces_replays)();
  void (*replay)(const Work&);
};
extern "C" void fake_set_hooks(const Hooks* hooks);
extern "C" void fake_restart_correlation();
// Invalidates the open stream captures, as a wait for a context does. Returns whether there were
// any.
extern "C" bool fake_invalidate_captures();

inline const char* call_name(CUpti_CallbackId id) {
  switch (id) {
#define NAMED(name)                    \
  case CUPTI_DRIVER_TRACE_CBID_##name: \
    return #name
    NAMED(cuLaunchKernel);
    NAMED(cuLaunchKernel_ptsz);
    NAMED(cuLaunchKernelEx);
    NAMED(cuLaunchCooperativeKernel);
    NAMED(cuGraphLaunch);
    NAMED(cuMemHostRegister_v2);
    NAMED(cuMemHostUnregister);
    NAMED(cuGraphInstantiateWithFlags);
    NAMED(cuGraphNodeSetEnabled);
    NAMED(cuMemcpyHtoD);
    NAMED(cuMemcpyHtoD_v2);
    NAMED(cuMemcpyDtoH_v2);
    NAMED(cuMemcpyDtoDAsync_v2);
    NAMED(cuMemcpyPeer);
    NAMED(cuMemsetD8_v2);
    NAMED(cuMemcpyBatchAsync_v2);
    NAMED(cuMemAlloc_v2);
    NAMED(cuMemFree_v2);
    NAMED(cuMemAllocManaged);
    NAMED(cuMemAllocAsync);
    NAMED(cuMemFreeAsync);
    NAMED(cuMemHostAlloc);
    NAMED(cuMemFreeHost);
    NAMED(cuMemCreate);
    NAMED(cuMemMap);
    NAMED(cuMemUnmap);
    NAMED(cuMemRelease);
    NAMED(cuMemcpyPeerAsync);
    NAMED(cuIpcOpenMemHandle_v2);
    NAMED(cuMemImportFromShareableHandle);
    NAMED(cuMemPoolImportPointer);
    NAMED(cuMemPoolCreate);
    NAMED(cuDeviceGetMemPool);
    NAMED(cuMemGetDefaultMemPool);
    NAMED(cuDevicePrimaryCtxRetain);
    NAMED(cuMemPrefetchAsync);
    NAMED(cuCtxSynchronize);
    NAMED(cuStreamSynchronize);
    NAMED(cuModuleLoadData);
    NAMED(cuModuleUnload);
    NAMED(cuProfilerStart);
    NAMED(cuStreamBeginCapture_v2);
    NAMED(cuDeviceGetCount);
#undef NAMED
    default:
      return nullptr;
  }
}

inline uint64_t now() { return std::chrono::system_clock::now().time_since_epoch().count(); }

inline void sleep_until(uint64_t ns) {
  for (uint64_t at = now(); at < ns; at = now())
    usleep(std::min<uint64_t>((ns - at) / 1000 + 1, 500'000));
}

inline void wait_for(CUcontext context) {
  sleep_until(std::min<uint64_t>(context->busy_until, context->faults_at));
}

inline long setting(const char* name, long fallback) {
  const char* text = getenv(name);
  return text ? atol(text) : fallback;
}

[[noreturn]] inline void misuse(const char* what) {
  fprintf(stderr, "stand-in: %s\n", what);
  abort();
}

// Returns the one T. It is never destroyed, since the stand-ins too are called during exit.
template <class T>
T& state() {
  static T& instance = *new T;
  return instance;
}

// Returns the value that FAKE_FAIL or FAKE_DELAY gives to this use of a call, or 0.
inline long planted(const char* variable, const std::string& call, long use) {
  const char* list = getenv(variable);
  if (!list) return 0;
  const std::string text = "," + std::string(list);
  const size_t at = text.find("," + call + "=");
  long value = 0, first_use = 1;
  if (at != text.npos) sscanf(&text[at + call.size() + 2], "%ld@%ld", &value, &first_use);
  return use >= first_use ? value : 0;
}

inline int fault(const char* call, long use) {
  if (const long ms = planted("FAKE_DELAY", call, use)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(ms));
  }
  return planted("FAKE_FAIL", call, use);
}

}  // namespace fake

#define FAULTS(Result)           \
  static std::atomic<long> uses; \
  if (const int code = fake::fault(__func__, ++uses)) return static_cast<Result>(code)
