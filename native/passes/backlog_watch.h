#pragma once

#include <future>

#include "cupti/activity.h"
#include "options.h"

namespace gpufl {

// Forces a flush when outstanding work stands still after a device fault or for the hang limit, and
// when the records held back behind it would pass the memory cap. Not thread-safe.
class BacklogWatch {
 public:
  BacklogWatch(const ActivityStream& stream, Writer& writer, const Options& options)
      : stream_(stream), writer_(writer), options_(options) {}

  // Call it after each plain flush.
  void look();

 private:
  CUresult poll_for_fault();
  void take_early();
  void report_hang(Millis still);

  const ActivityStream& stream_;
  Writer& writer_;
  const Options& options_;
  BufferPool::Backlog seen_;
  Clock::time_point moved_at_, polled_at_;
  std::future<CUresult> fault_;
  int hangs_ = 0;
  bool took_early_ = false;
};

}  // namespace gpufl
