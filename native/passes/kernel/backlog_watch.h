#pragma once

#include <future>
#include <utility>

#include "cupti/activity/activity_stream.h"
#include "cupti/driver/faults.h"
#include "host/launcher_link.h"
#include "passes/run_options.h"

namespace gpufl {

// Watches the records that CUPTI holds back, and reports work that stands still for the hang limit.
// A forced flush costs unfinished work its times, so the watch forces one only after a device
// fault, or when those records would pass the memory cap. Not thread-safe.
class BacklogWatch {
 public:
  BacklogWatch(ActivityStream& stream, Writer& writer, const RunOptions& options)
      : stream_(stream), writer_(writer), options_(options) {}

  // Call it after each plain flush.
  void poll() {
    auto backlog = ActivityStream::buffers().backlog();
    // While buffers keep coming back, the backlog is only the host's queue, and is left to finish.
    const bool held_back = backlog.oldest_loan == seen_.oldest_loan;
    if (held_back && backlog.bytes > options_.memory.cupti_buffers()) return flush_early();
    const auto now = Clock::now();
    if (!backlog.stood_still_since(seen_)) {
      stream_.withdraw_held_rows();
      seen_ = std::move(backlog);
      moved_at_ = polled_at_ = now;
      return;
    }
    const auto still = std::chrono::duration_cast<Millis>(now - moved_at_);
    const bool hung = options_.hang_after > Millis(0) && still >= options_.hang_after;
    if (const CUresult fault = poll_for_fault()) {
      writer_.note_last("fault", describe_fault(fault));
      stream_.flush_forced();
    } else if (hung && !stream_.has_held_rows()) {
      report_hang(still);
    }
  }

 private:
  static constexpr Millis fault_poll_interval{500};
  static constexpr int max_hang_alerts = 16;

  // Returns the result of an earlier call's query, which runs in the background since it can block.
  CUresult poll_for_fault() {
    if (fault_.valid()) return ends_within(fault_, Millis(0)) ? fault_.get() : CUDA_SUCCESS;
    if (Clock::now() - polled_at_ < fault_poll_interval) return CUDA_SUCCESS;
    polled_at_ = Clock::now();
    std::packaged_task<CUresult()> question(find_device_fault);
    fault_ = question.get_future();
    in_background(std::move(question));
    return CUDA_SUCCESS;
  }

  void flush_early() {
    if (stream_.flush_forced() == 0 || std::exchange(flushed_early_, true)) return;
    writer_.note_problem({reason::out_of_memory,
                          "Unfinished GPU work held back so many records that they had to be taken "
                          "early, and the work then under way has no times. Raise --max-memory."});
  }

  void report_hang(Millis still) {
    if (!stream_.write_held_records(still)) {
      // Either another tool has taken the buffers over, or this CUPTI hides its pending records.
      if (stream_.flush_forced() == 0) return;
      writer_.note("hang", Json().number("after_ms", still.count()));
    }
    if (hangs_ == max_hang_alerts) return;
    ++hangs_;
    writer_.await_written(Millis(1'000));
    alert("hang",
          "GPU work has not moved for longer than --hang-after (hang_after=). Until it does, the "
          "capture names the kernels that have not finished.");
  }

  ActivityStream& stream_;
  Writer& writer_;
  const RunOptions& options_;
  BufferPool::Backlog seen_;
  Clock::time_point moved_at_, polled_at_;
  std::future<CUresult> fault_;
  int hangs_ = 0;
  bool flushed_early_ = false;
};

}  // namespace gpufl
