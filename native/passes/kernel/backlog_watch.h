#pragma once

#include <future>

#include "cupti/activity/activity_stream.h"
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
  void poll();

 private:
  CUresult poll_for_fault();
  void flush_early();
  void report_hang(Millis still);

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
