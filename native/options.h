#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpufl.h"
#include "json.h"

namespace gpufl {

// Which launches the SASS pass instruments. Skip and count apply to each kernel on its own.
struct LaunchBounds {
  std::string kernel_pattern, skipped_pattern;
  std::vector<std::string> deadlocking_symbols;  // found by an earlier attempt at this run
  uint64_t skip = 0;
  std::optional<uint64_t> count;

  bool any() const {
    return !kernel_pattern.empty() || !skipped_pattern.empty() || !deadlocking_symbols.empty() ||
           skip > 0 || count;
  }
};

struct SizeLimit {
  uint64_t bytes = UINT64_MAX;
  bool keep_last = false;
};

// How the memory cap is shared out. The rest is for what arrives between two checks.
struct MemoryBudget {
  uint64_t bytes = 256 << 20;

  uint64_t rows() const { return bytes / 8 * 3; }
  uint64_t cupti_buffers() const { return bytes / 8 * 3; }
  uint64_t names() const { return bytes / 16; }
  uint64_t cubins() const { return bytes / 8; }
};

// What opens and closes the windows of recording. With neither, it is always on.
struct WindowSource {
  std::string switch_file;
  bool profiler_api = false;

  bool any() const { return !switch_file.empty() || profiler_api; }
};

struct CuptiSearch {
  std::string path;
  std::vector<std::string> folders;
};

struct Options {
  std::vector<std::string> passes{"kernel"};
  std::string output;
  std::string launch;  // the id in the manifest of the launcher that started this process
  uint64_t run = 0;
  std::chrono::milliseconds init_timeout{GPUFL_DEFAULT_INIT_TIMEOUT_MS};
  uint32_t sampling_period = 14;  // log2 of the cycles between samples
  std::vector<std::string> sass_metrics{"smsp__sass_inst_executed",
                                        "smsp__sass_thread_inst_executed"};
  bool memory_metrics = true;
  bool host_calls = true;
  LaunchBounds bounds;
  SizeLimit size;
  MemoryBudget memory;
  std::chrono::milliseconds hang_after{60'000};  // 0 for never
  WindowSource windows;
  CuptiSearch cupti;
  bool reset_cupti = false;
  bool detach_cupti = false;    // at the end, and between windows
  bool await_launcher = false;  // before the first kernel
  bool exclusive = false;       // the kernel pass may hold CUPTI's subscription

  // Reads the GPUFL_* settings from `overrides` ("NAME=value", NULL-terminated) and then from the
  // environment. Throws invalid_option.
  static Options parse(const char* const* overrides);
  bool has_pass(std::string_view name) const;
  // The part of the size limit that is for cubins, and the rest.
  uint64_t cubin_bytes() const;
  SizeLimit file_size() const { return {size.bytes - cubin_bytes(), size.keep_last}; }
  Json describe() const;
};

// The variable's value, or "" when it is unset.
std::string environment(const char* name);
// The parts that are not empty.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace gpufl
