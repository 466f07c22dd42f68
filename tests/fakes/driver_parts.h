// What the files of the stand-in driver share.
//
//   FAKE_KERNEL_US=n   how long a kernel takes, unless it is given a duration
//   FAKE_NO_FAULT=1    a kernel named "fault..." is harmless
//   FAKE_SMS=n, FAKE_CC_MAJOR=n   the device's SMs, and the major number of its compute capability
#pragma once

#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "fake.h"
#include "visible.h"

struct CUstream_st {
  uint32_t id;
  CUgraph capture = nullptr;
};

namespace fake {

struct Driver {
  std::recursive_mutex mutex;
  std::once_flag injection;
  std::atomic<bool> initialized{false};
  std::atomic<uint32_t> ids{10}, correlation{0};
  std::atomic<const Hooks*> hooks{nullptr};
  std::atomic<uint64_t> managed{0};  // The address of the newest managed allocation.
  CUctx_st primary[8];
  int retains[8] = {};
  std::set<CUgraph> captures;
  // The end times of the queued work, by context and stream.
  std::map<std::pair<uint32_t, uint32_t>, std::deque<uint64_t>> ends;
  std::atomic<pid_t> initialized_in{0};
  const std::optional<std::vector<Gpu>> gpus = visible_gpus();
  const uint64_t kernel_ns = setting("FAKE_KERNEL_US", 1000) * 1000;
};
inline Driver& driver() { return state<Driver>(); }

constexpr uint64_t first_device_address = uint64_t{1} << 48;  // It is above every host address.
constexpr int l2_bytes = 50 << 20;

inline thread_local bool injecting = false, relaxed = false;
inline thread_local CUcontext stack[16];
inline thread_local int depth = 0;
inline thread_local uint32_t open_correlation = 0;  // A call from a callback shares its id.

inline CUcontext current() { return depth ? stack[depth - 1] : nullptr; }
inline Gpu gpu_of(CUdevice device) { return driver().gpus->at(device); }
inline bool is_made(CUstream stream) { return reinterpret_cast<uintptr_t>(stream) > 2; }

#define ENTER()                                                  \
  FAULTS(CUresult);                                              \
  if (injecting) misuse("the driver was called from in cuInit"); \
  if (!driver().initialized) return CUDA_ERROR_NOT_INITIALIZED

#define ENTER_WITH_CONTEXT()                                     \
  ENTER();                                                       \
  if (!current()) return CUDA_ERROR_INVALID_CONTEXT;             \
  if (!current()->alive) return CUDA_ERROR_CONTEXT_IS_DESTROYED; \
  if (outcome()) return outcome()

// A thread that has not asked to be exempt may not make these calls during anyone's capture.
#define ENTER_UNSAFE()  \
  ENTER_WITH_CONTEXT(); \
  if (!relaxed && fake_invalidate_captures()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

inline CUresult outcome() {
  return now() >= current()->faults_at ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

inline uint32_t id_of(CUstream stream) { return is_made(stream) ? stream->id : default_stream; }

inline uint64_t busy_until(CUstream stream) {
  const std::lock_guard lock(driver().mutex);
  const auto& ends = driver().ends[{current()->id, id_of(stream)}];
  return std::min<uint64_t>(ends.empty() ? 0 : ends.back(), current()->faults_at);
}

inline void prepare(CUfunction function) {
  if (const Hooks* hooks = driver().hooks) hooks->launching(current(), function);
}

template <class Params, class Body>
CUresult traced(CUpti_CallbackId id, const Params& params, Body body) {
  CUresult result = CUDA_ERROR_UNKNOWN;
  uint64_t correlation_data = 0xA5A5;
  CUpti_CallbackData data{CUPTI_API_ENTER, call_name(id) ? call_name(id) : "call", &params,
                          &result};
  data.symbolName = reinterpret_cast<const char*>(0xA5);  // as on CUPTI 13.1
  data.context = current();
  data.correlationData = &correlation_data;
  data.correlationId = open_correlation ? open_correlation : ++driver().correlation;
  const uint32_t outer = std::exchange(open_correlation, data.correlationId);
  if (const Hooks* hooks = driver().hooks) hooks->api(id, data);
  result = body(data.correlationId);
  data.callbackSite = CUPTI_API_EXIT;
  if (const Hooks* hooks = driver().hooks) hooks->api(id, data);
  open_correlation = outer;
  return result;
}
#define CBID(name) CUPTI_DRIVER_TRACE_CBID_##name

template <class Out, class Value>
CUresult give(Out* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

// Gives the node its id in the graph, and tells CUPTI.
CUgraphNode make_node(CUgraphNode_st node, uint32_t graph, size_t index);
CUresult submit(Work work, CUstream stream, uint32_t correlation);
CUresult allocate(CUdeviceptr* address, size_t bytes, int device);
bool is_on_current_device(uint64_t address);
size_t size_of_block(uint64_t address);  // Returns 0 unless an allocation starts there.

// These are in driver_compute.cpp. An address may be the host's or a device's.
void compute(Work& work, void** arguments);
void move_bytes(uint64_t to, uint64_t from, size_t bytes);
void move_ends(uint64_t to, uint64_t from, size_t bytes);

}  // namespace fake
