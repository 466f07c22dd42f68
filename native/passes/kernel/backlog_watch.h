#pragma once

#include <future>

#include "cupti/activity/activity_stream.h"
#include "passes/run_options.h"

namespace gpufl {

// Names the work that stands still for the hang limit. It forces a flush, which costs that work its
// times, only after a device fault or when the records held back would pass the memory cap. Not
// thread-safe.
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
