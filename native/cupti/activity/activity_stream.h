#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <shared_mutex>

#include "cupti/activity/activity_decoder.h"
#include "cupti/activity/buffer_pool.h"
#include "cupti/library/api.h"

namespace gpufl {

// The clock that CUPTI's times will be on. Call it before tracing starts: torch.profiler leaves
// CUPTI counting processor cycles, which would pass for nanoseconds.
clockid_t select_clock(const Cupti& cupti);

// Lends CUPTI pooled buffers, and decodes the ones it returns, until detach() or destruction.
class ActivityStream {
 public:
  struct EndCallTracing {
    void operator()(ActivityStream* stream) const;
  };
  using CallTracing = std::unique_ptr<ActivityStream, EndCallTracing>;

  // `calls` is null if none are wanted.
  ActivityStream(const Cupti& cupti, Writer& writer, const HostCalls* calls, CodeWatch& code,
                 CorrelationIds& ids, clockid_t clock);
  ~ActivityStream() { detach(); }
  ActivityStream(const ActivityStream&) = delete;
  ActivityStream& operator=(const ActivityStream&) = delete;

  clockid_t clock() const { return clock_; }
  // One of the two ways to record calls; CallRecorder is the other. These two silence a
  // subscription's callbacks, the first for the calls that we do not record and the second for all.
  void start_tracing_calls();
  void stop_tracing_calls();
  // Has CUPTI trace calls while the result lives, even if none are wanted.
  CallTracing trace_calls_briefly();
  // Delivers the buffers whose records are all complete.
  void flush() const;
  // Delivers everything, unfinished work with times of 0. CUPTI never delivers that again.
  // Returns how many such records there were.
  uint64_t flush_forced() const;
  // Writes out what unfinished work holds back, and leaves it with CUPTI, which still delivers it.
  // False if no such work is to be seen.
  bool write_held_records(Millis still);
  bool has_held_rows() const { return decoder_.has_held_rows(); }
  // For when that work has moved on.
  void withdraw_held_rows();
  // Throws if another tool has replaced our buffer callbacks, which CUPTI lets it do unannounced.
  // False if CUPTI gives no way to tell.
  bool confirm_still_ours() const;
  bool met_another_tool() const { return decoder_.met_another_tool(); }
  void detach();
  // In between, it makes no call to CUPTI. All buffers must have come back.
  void suspend();
  void resume();

  static BufferPool& buffers();

 private:
  void register_buffers() const;
  void trace_unloads(bool enable) const;

  const Cupti& cupti_;
  const HostCalls* const calls_;
  const clockid_t clock_;
  ActivityDecoder decoder_;
  std::atomic<bool> attached_{true}, tracing_calls_{false}, suspended_{false};
  mutable std::shared_mutex flushing_;
};

}  // namespace gpufl
