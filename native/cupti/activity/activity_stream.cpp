#include "cupti/activity/activity_stream.h"

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "host/per_process.h"

namespace gpufl {
namespace {

// Far more than the launches that can be queued behind a kernel.
constexpr size_t max_held_buffers = 32;

struct Receiver {
  std::mutex mutex;
  ActivityDecoder* decoder = nullptr;
};

void CUPTIAPI on_buffer_requested(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = nullptr;
  attempt([&] { *buffer = ActivityStream::buffers().lend(); });
  *size = *buffer ? BufferPool::buffer_bytes : 0;
  *max_records = 0;
}

void CUPTIAPI on_buffer_completed(CUcontext, uint32_t, uint8_t* buffer, size_t,
                                  size_t valid_bytes) {
  attempt([&] {
    auto& receiver = per_process<Receiver>();
    const std::lock_guard lock(receiver.mutex);
    if (receiver.decoder) receiver.decoder->decode(buffer, valid_bytes);
    ActivityStream::buffers().take_back(buffer);
  });
}

constexpr uint32_t pending_bit = 1U << 31;
constexpr size_t max_record_bytes = 1024;

// Returns the size of a kind of record, or 0 if CUPTI refuses. Records grow from version to
// version, so CUPTI is asked to step through a made-up buffer in which every word names that kind.
size_t size_of(const Cupti& cupti, uint32_t kind) {
  std::vector<uint64_t> words(2 * max_record_bytes / sizeof(uint64_t), kind);
  auto* first = reinterpret_cast<uint8_t*>(words.data());
  CUpti_Activity* record = nullptr;
  for (int step = 0; step < 2; ++step) {
    if (cupti.cuptiActivityGetNextRecord(first, 2 * max_record_bytes, &record)) return 0;
  }
  return static_cast<size_t>(reinterpret_cast<uint8_t*>(record) - first);
}

bool is_work(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || kind == CUPTI_ACTIVITY_KIND_KERNEL ||
         kind == CUPTI_ACTIVITY_KIND_MEMCPY || kind == CUPTI_ACTIVITY_KIND_MEMCPY2 ||
         kind == CUPTI_ACTIVITY_KIND_MEMSET || kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
}

bool is_call(uint32_t kind) {
  return kind == CUPTI_ACTIVITY_KIND_DRIVER || kind == CUPTI_ACTIVITY_KIND_RUNTIME;
}

// Turns a copy of a buffer that CUPTI still holds into one that reads like a delivered buffer, in
// which pending work has times of 0. Returns whether it has any pending work.
//
// CUPTI writes each record in place at the launch, and sets the top bit of its kind until the times
// are in. That is not documented, but 12.9, 13.0 and 13.5 all do it.
bool reveal_pending_records(const Cupti& cupti, std::string& buffer) {
  const size_t written = buffer.size();
  buffer.resize(written + max_record_bytes);  // This restores the last record's trailing zeros.
  std::map<uint32_t, size_t> sizes;
  bool pending = false;
  size_t at = 0;
  while (at < written) {
    uint32_t marked = 0;
    std::memcpy(&marked, &buffer[at], sizeof marked);
    const uint32_t kind = marked & ~pending_bit;
    if (!is_work(kind) && !is_call(kind)) break;
    size_t& size = sizes[kind];
    if (size == 0) size = size_of(cupti, kind);
    if (size == 0 || size > max_record_bytes) break;
    pending = pending || (marked != kind && is_work(kind));
    std::memcpy(&buffer[at], &kind, sizeof kind);
    at += size;
  }
  buffer.resize(at);
  return pending;
}

}  // namespace

clockid_t select_clock(const Cupti& cupti) {
  constexpr uint64_t tolerance_ns = 1'000'000;
  // CUPTI uses CLOCK_MONOTONIC_RAW under WSL.
  for (const clockid_t clock : {CLOCK_REALTIME, CLOCK_MONOTONIC_RAW}) {
    uint64_t theirs = 0;
    const uint64_t before = nanoseconds_on(clock);
    if (cupti.cuptiGetTimestamp(&theirs) != CUPTI_SUCCESS) return CLOCK_REALTIME;
    if (theirs + tolerance_ns >= before && theirs <= nanoseconds_on(clock) + tolerance_ns) {
      return clock;
    }
  }
  const CUpti_TimestampCallbackFunc wall_clock = [] { return nanoseconds_on(CLOCK_REALTIME); };
  GPUFL_CUPTI_CALL(cupti, cuptiActivityRegisterTimestampCallback, wall_clock);
  return CLOCK_REALTIME;
}

ActivityStream::ActivityStream(const Cupti& cupti, Writer& writer, const HostCalls* calls,
                               CodeWatch& code, SiteWatch* sites, CorrelationIds& ids,
                               clockid_t clock, std::shared_ptr<ExpectedWork> expected,
                               ReplayLedger* replays)
    : cupti_(cupti),
      calls_(calls),
      clock_(clock),
      decoder_(cupti, writer, calls, code, sites, ids, clock, std::move(expected), replays) {
  register_buffers();
  auto& receiver = per_process<Receiver>();
  const std::lock_guard lock(receiver.mutex);
  receiver.decoder = &decoder_;
}

void ActivityStream::register_buffers() const {
  buffers().write_off(buffers().loans());
  GPUFL_CUPTI_CALL(cupti_, cuptiActivityRegisterCallbacks, on_buffer_requested,
                   on_buffer_completed);
  trace_unloads(true);
}

void ActivityStream::start_tracing_calls() {
  tracing_calls_ = true;
  decoder_.start_taking_calls();
  calls_->start_tracing();
  trace_unloads(true);
}

void ActivityStream::stop_tracing_calls() {
  if (!tracing_calls_.exchange(false)) return;
  EndCallTracing()(this);
}

ActivityStream::CallTracing ActivityStream::trace_calls_briefly() {
  if (tracing_calls_) return nullptr;
  decoder_.expect_calls();
  CallTracing tracing(this);
  HostCalls::trace_all(cupti_);
  return tracing;
}

void ActivityStream::EndCallTracing::operator()(ActivityStream* stream) const {
  if (stream->tracing_calls_) return;
  HostCalls::stop_tracing(stream->cupti_);
  if (stream->attached_) stream->trace_unloads(true);
}

void ActivityStream::suspend() {
  const std::lock_guard lock(flushing_);
  trace_unloads(false);
  suspended_ = true;
}

void ActivityStream::resume() {
  if (!suspended_) return;
  register_buffers();
  suspended_ = false;
}

// CUPTI's buffer callbacks cannot be unregistered, so the pool outlives every capture.
BufferPool& ActivityStream::buffers() { return per_process<BufferPool>(); }

// A failure here loses nothing: the records wait for the next flush, and the last one is checked.
void ActivityStream::flush() const {
  const std::shared_lock lock(flushing_);
  if (!suspended_) cupti_.cuptiActivityFlushAll(0U);
}

uint64_t ActivityStream::flush_forced() const {
  const std::shared_lock lock(flushing_);
  if (suspended_) return 0;
  const uint64_t loans = buffers().loans(), untimed_before = decoder_.untimed_records();
  GPUFL_CUPTI_CALL(cupti_, cuptiActivityFlushAll, uint32_t{CUPTI_ACTIVITY_FLAG_FLUSH_FORCED});
  buffers().write_off(loans);
  return decoder_.untimed_records() - untimed_before;
}

bool ActivityStream::write_held_records(Millis still) {
  // While this lock is held, no buffer can come back.
  const std::lock_guard lock(per_process<Receiver>().mutex);
  std::vector<BufferPool::Copy> held;
  for (auto& copy : buffers().copy_oldest(max_held_buffers)) {
    if (reveal_pending_records(cupti_, copy.content)) held.push_back(std::move(copy));
  }
  if (!held.empty()) decoder_.decode_held(held, still);
  return !held.empty();
}

void ActivityStream::withdraw_held_rows() {
  if (!has_held_rows()) return;
  const std::lock_guard lock(per_process<Receiver>().mutex);
  decoder_.withdraw_held_rows(/*finished=*/true);
}

// Has CUPTI make a record that needs no GPU work, and sees whether it arrives.
bool ActivityStream::confirm_still_ours() const {
  if (suspended_) return true;
  const uint64_t before = decoder_.device_records();
  if (cupti_.cuptiActivityEnableAndDump(CUPTI_ACTIVITY_KIND_DEVICE) != CUPTI_SUCCESS) return false;
  cupti_.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_DEVICE);
  flush_forced();
  if (decoder_.device_records() > before) return true;
  throw Failure(reason::subscriber_conflict,
                "Another tool, such as torch.profiler, took over CUPTI's records during the "
                "capture, so the kernels after that are missing. Turn it off while capturing.");
}

// Older versions of CUPTI lack this call. With them, an unwatched unload goes unnoticed.
void ActivityStream::trace_unloads(bool enable) const {
  for (const auto call : ActivityDecoder::unloading_calls()) {
    cupti_.cuptiActivityEnableDriverApi(call, enable);
  }
}

void ActivityStream::detach() {
  auto& receiver = per_process<Receiver>();
  {
    const std::lock_guard lock(receiver.mutex);
    if (receiver.decoder != &decoder_) return;
    receiver.decoder = nullptr;
  }
  attached_ = false;
  if (!suspended_) trace_unloads(false);
}

}  // namespace gpufl
