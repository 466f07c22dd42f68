#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <shared_mutex>

#include "cupti/activity/activity_decoder.h"
#include "cupti/activity/buffer_pool.h"
#include "cupti/library/api.h"

namespace gpufl {

// Returns the clock that CUPTI's times will be on. Call it before tracing starts: torch.profiler
// leaves CUPTI counting processor cycles, which would pass for nanoseconds, and this undoes that.
clockid_t select_clock(const Cupti& cupti);

// Lends CUPTI pooled buffers, and decodes the ones it returns, until detach() or destruction.
class ActivityStream {
 public:
  struct EndCallTracing {
    void operator()(ActivityStream* stream) const;
  };
  using CallTracing = std::unique_ptr<ActivityStream, EndCallTracing>;

  // `calls` is null if the host's calls are not wanted, and `sites` if no stacks are.
  ActivityStream(const Cupti& cupti, Writer& writer, const HostCalls* calls, CodeWatch& code,
                 SiteWatch* sites, CorrelationIds& ids, clockid_t clock,
                 std::shared_ptr<ExpectedWork> expected, ReplayLedger* replays);
  ~ActivityStream() { detach(); }
  ActivityStream(const ActivityStream&) = delete;
  ActivityStream& operator=(const ActivityStream&) = delete;

  clockid_t clock() const { return clock_; }
  // These record the host's calls as activity records; CallRecorder is the other way. Starting
  // silences a subscription's callbacks for the calls that we do not record, and stopping for all.
  void start_tracing_calls();
  void stop_tracing_calls();
  // Has CUPTI trace calls while the result lives, even if no rows are wanted for them.
  CallTracing trace_calls_briefly();
  // Delivers the buffers whose records are all complete.
  void flush() const;
  // Delivers everything. Unfinished work comes with times of 0, and CUPTI never delivers it again.
  // Returns the number of such records.
  uint64_t flush_forced() const;
  // Writes copies of the records that unfinished work holds back. CUPTI keeps the originals, and
  // still delivers them. Returns false if no unfinished work can be seen.
  bool write_held_records(Millis still);
  bool has_held_rows() const { return decoder_.has_held_rows(); }
  // Withdraws those copies, once the work has moved on.
  void withdraw_held_rows();
  // Throws if another tool has replaced our buffer callbacks, which CUPTI allows without notice.
  // Returns false if CUPTI gives no way to tell.
  bool confirm_still_ours() const;
  bool met_another_tool() const { return decoder_.met_another_tool(); }
  void detach();
  // Between these two the stream makes no call to CUPTI. All buffers must have come back first.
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
