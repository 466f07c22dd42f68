// libcupti.so: activity records.
#include <cstring>
#include <deque>
#include <list>
#include <set>
#include <utility>
#include <vector>

#include "cupti_parts.h"

using namespace fake;

namespace {

// A record has this bit in its kind until its times are in.
constexpr uint32_t pending_bit = 1U << 31;

struct Times {
  CUcontext context;
  uint8_t *record, *place;
  uint64_t start_and_end[2];
};

struct Buffer {
  uint8_t* data = nullptr;
  size_t size = 0, used = 0;
  std::deque<Times> unfinished;
  std::map<CUfunction, std::string> names;
};

struct Activity {
  std::mutex mutex, delivering;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> kinds;
  std::set<CUpti_CallbackId> calls, calls_off;
  std::atomic<bool> system_thread_ids{false}, counts_cycles{false};
  std::atomic<CUpti_TimestampCallbackFunc> clock{nullptr};
  std::list<Buffer> buffers;
  std::map<CUmodule, std::string> last_names;
  std::string unloaded_name;  // The next new module's kernel is reported under this name.
  std::map<CUfunction, std::string> cached_names;
  std::atomic<size_t> dropped = setting("FAKE_DROPPED_RECORDS", 0);
  const bool hides_pending = setting("FAKE_HIDE_PENDING", 0);
  std::atomic<long> replays_to_lose = setting("FAKE_LOST_REPLAYS", 0);
  std::atomic<long> replays_to_mistime = setting("FAKE_MISTIMED_REPLAYS", 0);
  std::atomic<bool> switching{false}, switching_copies{false}, replayed_untraced{false};
  std::atomic<CUcontext> last_context{nullptr};
};
Activity& activity() { return state<Activity>(); }

// Version 13's records have grown at the end, so stepping by sizeof goes wrong.
size_t size_of(CUpti_ActivityKind kind) {
  const size_t oldest = kind == CUPTI_ACTIVITY_KIND_MEMCPY    ? sizeof(CUpti_ActivityMemcpy6)
                        : kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ? sizeof(CUpti_ActivityMemcpyPtoP4)
                        : kind == CUPTI_ACTIVITY_KIND_MEMSET  ? sizeof(CUpti_ActivityMemset4)
                                                              : sizeof(CUpti_ActivityKernel9);
  return oldest + (FAKE_MAJOR == 13 ? 16 : 0);
}

uint64_t stamp(uint64_t ns) { return activity().counts_cycles ? 2 * (ns % (1ULL << 50)) : ns; }

template <class Record>
Record& add(Buffer& buffer, const Work& work) {
  auto& record = *reinterpret_cast<Record*>(buffer.data + buffer.used);
  memset(buffer.data + buffer.used, 0xA5, size_of(work.kind));
  buffer.unfinished.push_back({work.context,
                               buffer.data + buffer.used,
                               buffer.data + buffer.used + offsetof(Record, start),
                               {work.start, work.end}});
  buffer.used += size_of(work.kind);
  const uint32_t kind = work.kind | (activity().hides_pending ? 0 : pending_bit);
  memcpy(&record, &kind, sizeof kind);
  record.start = record.end = 0;
  record.deviceId = work.context->device;
  record.contextId = work.context->id;
  record.streamId = work.stream;
  record.correlationId = work.correlation;
  record.graphId = work.graph;
  if constexpr (!std::is_same_v<Record, CUpti_ActivityGraphTrace2>)
    record.graphNodeId = work.graph ? uint64_t{work.graph} << 32 | work.node : 0;
  return record;
}

CUpti_ActivityMemoryKind memory_of(const Work& work) {
  return work.managed ? CUPTI_ACTIVITY_MEMORY_KIND_MANAGED : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
}

template <class Record>
Record& add_copy(Buffer& buffer, const Work& work) {
  const auto side = [&](uint32_t host_side) {
    return work.value == host_side ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : memory_of(work);
  };
  auto& record = add<Record>(buffer, work);
  record.bytes = work.bytes;
  record.copyKind = work.value;
  record.srcKind = side(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD);
  record.dstKind = side(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH);
  return record;
}

void add_kernel(Buffer& buffer, const Work& work) {
  auto& record = add<CUpti_ActivityKernel9>(buffer, work);
  const auto [cached, fresh] =
      activity().cached_names.try_emplace(work.function, work.function->name);
  if (fresh && !activity().unloaded_name.empty())
    cached->second = std::exchange(activity().unloaded_name, "");
  activity().last_names[work.function->module] = cached->second;
  record.name = buffer.names.try_emplace(work.function, cached->second).first->second.c_str();
  record.gridX = work.grid[0], record.gridY = work.grid[1], record.gridZ = work.grid[2];
  record.blockX = work.block[0], record.blockY = work.block[1], record.blockZ = work.block[2];
  record.clusterX = work.cluster[0], record.clusterY = work.cluster[1],
  record.clusterZ = work.cluster[2];
  record.registersPerThread = 16;
  record.staticSharedMemory = record.localMemoryPerThread = 0;
  record.dynamicSharedMemory = work.shared;
}

// Fills in times in launch order, so one running kernel holds back all later records, unless the
// flush is forced. A fault erases the times not yet fetched. Returns whether the buffer is due.
bool complete(Buffer& buffer, bool forced) {
  for (auto& left = buffer.unfinished; !left.empty(); left.pop_front()) {
    const Times& times = left.front();
    const bool finished = times.start_and_end[1] <= now() && now() < times.context->faults_at;
    if (!finished && !forced) return false;
    const uint64_t stamps[] = {stamp(times.start_and_end[0]), stamp(times.start_and_end[1])};
    if (finished) memcpy(times.place, stamps, sizeof stamps);
    *reinterpret_cast<uint32_t*>(times.record) &= ~pending_bit;
  }
  return true;
}

// Delivers the buffers that are due, from another thread. The newest `kept` buffers stay in use.
void deliver(bool forced, size_t kept = 0) {
  const std::lock_guard one_at_a_time(activity().delivering);
  std::list<Buffer> due;
  {
    const std::lock_guard lock(activity().mutex);
    auto& buffers = activity().buffers;
    while (buffers.size() > kept && complete(buffers.front(), forced)) {
      due.splice(due.end(), buffers, buffers.begin());
    }
  }
  if (due.empty()) return;
  std::thread([&] {
    in_callback = true;
    for (Buffer& buffer : due) {
      activity().complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
      for (auto& entry : buffer.names) entry.second.assign(entry.second.size(), '#');
    }
  }).join();
}

bool unloads(CUpti_CallbackId id) {
  return id == CUPTI_DRIVER_TRACE_CBID_cuModuleUnload ||
         id == CUPTI_DRIVER_TRACE_CBID_cuCtxDestroy_v2;
}

// Up to 13.0, no work may be submitted while the kernels' kind is switched, and no copy, fill or
// replay while that of peer copies is. On 12.x, disabling also waits for the GPU.
void be_switching(CUpti_ActivityKind kind, bool on) {
  const bool of_copies = kind == CUPTI_ACTIVITY_KIND_MEMCPY2;
  if ((kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !of_copies) || version() >= 130100) return;
  auto& switching = of_copies ? activity().switching_copies : activity().switching;
  switching = true;
  CUcontext context = activity().last_context;
  if (context && !on && version() < 130000) wait_for(context);
  usleep(3000);
  switching = false;
}

}  // namespace

bool fake::traces_kernels() {
  const std::lock_guard lock(activity().mutex);
  return activity().kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

uint64_t fake::time_of_call(CUpti_CallbackId id) {
  const auto clock = activity().clock.load();
  if (!clock) return now();
  std::unique_lock lock(activity().mutex);
  const bool traced =
      activity().kinds.count(CUPTI_ACTIVITY_KIND_DRIVER) && !activity().calls_off.count(id);
  lock.unlock();
  return traced ? clock() : now();
}

void fake::trace(const Work& given) {
  Work work = given;
  // The real CUPTI reads the clock here too, under the driver's lock.
  const auto clock = activity().clock.load();
  if (clock && (work.kind == CUPTI_ACTIVITY_KIND_MEMSET || work.graph) && traces_kernels()) clock();
  if (work.graph && attached && !traces_kernels()) activity().replayed_untraced = true;
  if (work.end) {
    if (activity().switching || (activity().switching_copies && (work.graph || !work.function)))
      misuse("work met a switch of tracing: a crash or a deadlock");
    activity().last_context = work.context;
  }
  std::unique_lock lock(activity().mutex);
  const bool is_node = work.graph && work.kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
  if (is_node && activity().kinds.count(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)) return;
  if (work.function && activity().kinds.count(CUPTI_ACTIVITY_KIND_KERNEL)) {
    if (work.graph) misuse("a graph was traced serially, which holds up its branches");
    work.kind = CUPTI_ACTIVITY_KIND_KERNEL;
  }
  // When calls are enabled one by one, only some of them give a record.
  const bool is_call = work.kind == CUPTI_ACTIVITY_KIND_DRIVER;
  const bool wanted = activity().kinds.count(work.kind)
                          ? !(is_call && activity().calls_off.count(work.value))
                          : is_call && activity().calls.count(work.value) && unloads(work.value);
  if (!wanted || !activity().request) return;
  auto& buffers = activity().buffers;
  const bool needs_buffer =
      buffers.empty() || buffers.back().used + size_of(work.kind) > buffers.back().size;
  if (needs_buffer) {
    Buffer& fresh = buffers.emplace_back();
    size_t max_records = 1;
    activity().request(&fresh.data, &fresh.size, &max_records);
    if (!fresh.data || max_records || reinterpret_cast<uintptr_t>(fresh.data) % 8) {
      misuse("a buffer request got no valid buffer");
    }
    memset(fresh.data, 0, fresh.size);
  }
  Buffer& buffer = buffers.back();
  if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    auto& record = add_copy<CUpti_ActivityMemcpy6>(buffer, work);
    if (version() >= 26) record.copyCount = std::max(work.copies, 1U);
  } else if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    add_copy<CUpti_ActivityMemcpyPtoP4>(buffer, work);
  } else if (work.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    auto& record = add<CUpti_ActivityMemset4>(buffer, work);
    record.bytes = work.bytes;
    record.value = work.value;
    record.memoryKind = memory_of(work);
  } else if (work.kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
    // While the kinds of its nodes are off, 13.0 can give a replay the start of a later one.
    if (version() < 130100 && !activity().kinds.count(CUPTI_ACTIVITY_KIND_MEMSET))
      work.start = work.end + 1000;
    if (activity().replays_to_mistime-- > 0) work.start = work.end + 1000;
    auto& record = add<CUpti_ActivityGraphTrace2>(buffer, work);
    record.endDeviceId = record.deviceId;
    record.endContextId = record.contextId;
  } else if (work.kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    auto& record = *new (buffer.data + buffer.used) CUpti_ActivityAPI{work.kind, work.value};
    record.correlationId = work.correlation;
    record.start = stamp(work.start);
    record.end = stamp(now());
    record.threadId = activity().system_thread_ids ? gettid() : pthread_self();
    buffer.used += size_of(work.kind);
  } else if (work.kind == CUPTI_ACTIVITY_KIND_DEVICE) {
    add<CUpti_ActivityMemset4>(buffer, work);  // Only the record's kind is read.
  } else {
    add_kernel(buffer, work);
  }
  lock.unlock();
  if (needs_buffer) deliver(false, 1);  // Full buffers come back without a flush.
}

bool fake::traces_replays() {
  const std::lock_guard lock(activity().mutex);
  return activity().kinds.count(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
}

void fake::trace_replay(const Work& whole) {
  if (activity().replays_to_lose-- <= 0) trace(whole);
}

void fake::forget_activity() {
  const std::lock_guard lock(activity().mutex);
  CUcontext context = activity().last_context;
  if (context && context->busy_until > now()) misuse("CUPTI was detached under running work");
  if (activity().replayed_untraced) misuse("CUPTI was detached after an untraced replay: a fault");
  activity().clock = nullptr;
  activity().request = nullptr;
  activity().complete = nullptr;
  activity().kinds.clear();
  activity().calls.clear();
  activity().buffers.clear();
}

bool fake::traces_serially() {
  const std::lock_guard lock(activity().mutex);
  return activity().kinds.count(CUPTI_ACTIVITY_KIND_KERNEL) > 0;
}

void fake::leave_stale_name(CUmodule module) {
  if (version() >= 130500) return;
  const std::lock_guard lock(activity().mutex);
  activity().unloaded_name = activity().last_names[module];
}

extern "C" {

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  ENTER();
  if (!enable) silence_callback(id);
  const std::lock_guard lock(activity().mutex);
  if (enable) activity().calls.insert(id);
  if (enable) activity().calls_off.erase(id);
  if (!enable) activity().calls.erase(id);
  if (!enable) activity().calls_off.insert(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  ENTER();
  activity().system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  ENTER();
  *timestamp = stamp(now());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  ENTER();
  if (const uint64_t before = now(); clock() < before) misuse("the clock is not the wall clock");
  activity().counts_cycles = false;
  activity().clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  ENTER();
  const std::lock_guard lock(activity().mutex);
  activity().request = request;
  activity().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  ENTER();
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && samples_any())
    return CUPTI_ERROR_NOT_COMPATIBLE;
  if (replays_kernels()) return CUPTI_ERROR_NOT_COMPATIBLE;
  be_switching(kind, true);
  const std::lock_guard lock(activity().mutex);
  // Kernels are traced either serially or concurrently.
  const auto serial = CUPTI_ACTIVITY_KIND_KERNEL,
             concurrent = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if ((kind == serial || kind == concurrent) &&
      activity().kinds.count(kind == serial ? concurrent : serial)) {
    return CUPTI_ERROR_NOT_COMPATIBLE;
  }
  activity().kinds.insert(kind);
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) activity().calls_off.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  ENTER();
  cuptiActivityEnable(kind);
  trace({kind, &state<CUctx_st>()});
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  ENTER();
  be_switching(kind, false);
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) silence_callback(std::nullopt);
  const std::lock_guard lock(activity().mutex);
  activity().kinds.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  if (in_callback) misuse("activity was flushed from inside a callback");
  ENTER();
  if (!activity().complete) return CUPTI_ERROR_INVALID_OPERATION;
  deliver(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid, CUpti_Activity** record) {
  ENTER();
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + size_of((*record)->kind) : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (*reinterpret_cast<uint32_t*>(next) & pending_bit) return CUPTI_ERROR_INVALID_KIND;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  ENTER();
  *dropped = activity().dropped.exchange(0);
  return CUPTI_SUCCESS;
}

// Tests call this to act as another tool that registers its own buffer callbacks.
void fake_take_over() {
  cuptiActivityRegisterCallbacks(
      [](uint8_t** buffer, size_t* size, size_t* max_records) {
        *buffer = static_cast<uint8_t*>(malloc(*size = 1 << 16));
        *max_records = 0;
      },
      [](CUcontext, uint32_t, uint8_t*, size_t, size_t) {});
}

// Tests call this to leave the clock counting cycles, as torch.profiler does.
void fake_count_cycles() { activity().counts_cycles = true; }

// Tests call this to count the kinds that a capture has left enabled.
int fake_enabled_kinds() { return activity().kinds.size(); }
int fake_enabled_calls() { return activity().calls.size(); }
int fake_traces_kernels() { return traces_kernels(); }
int fake_traces_peer_copies() { return activity().kinds.count(CUPTI_ACTIVITY_KIND_MEMCPY2); }

}  // extern "C"
