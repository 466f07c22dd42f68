#pragma once

#include <chrono>
#include <string>

#include "json.h"
#include "options.h"

namespace gpufl {

// One moment, on both of the host's clocks.
struct ClockAnchor {
  int64_t realtime_ns = now_ns<std::chrono::system_clock>();
  int64_t monotonic_ns = now_ns<std::chrono::steady_clock>();

  template <class HostClock>
  static int64_t now_ns() {
    return std::chrono::nanoseconds(HostClock::now().time_since_epoch()).count();
  }
};

// Unique to this capture of this process: it holds the host, the pid and the start time.
std::string capture_file_name(const Options& options, int64_t started_ns);
Json capture_file_header(const Options& options, const char* mode, const ClockAnchor& started);

}  // namespace gpufl
