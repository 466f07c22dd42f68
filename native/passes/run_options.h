// The options that apply to every pass of a run. A pass declares its own in its folder.
#pragma once

#include <string>

#include "cupti/library/locate.h"
#include "format/writer.h"
#include "host/settings.h"
#include "passes/needs.h"

namespace gpufl {

struct CuptiOptions : OptionGroup {
  using OptionGroup::OptionGroup;

  CuptiSearch search{text("GPUFL_CUPTI_PATH"), list("GPUFL_CUPTI_DIRS", ':')};
  // Whether to detach CUPTI at the end of the capture, and between its windows.
  bool detach = in_header_if_set("detach_cupti", flag("GPUFL_DETACH_CUPTI", "--detach-cupti"));
};

struct RunOptions : OptionGroup {
  RunOptions(Settings settings, Needs of_passes) : OptionGroup(settings), needs(of_passes) {}

  Needs needs;
  std::string output = text("GPUFL_OUTPUT");
  CuptiOptions cupti{settings()};

  // A size or a time of 0 means no limit.
  uint64_t max_size = in_header_if_set(
      "max_size",
      number("GPUFL_MAX_SIZE", "--max-size, in bytes (64 KiB or more),", 64 << 10, unlimited));
  bool keep_last_asked = flag("GPUFL_KEEP_LAST", "--keep-last");
  bool keep_last = in_header_if_set("keep_last", keep_last_asked && !has(need::all_rows));
  MemoryBudget memory{number("GPUFL_MAX_MEMORY", "--max-memory, in bytes (32 MiB or more),",
                             32 << 20, unlimited, /*fallback=*/256 << 20)};
  Millis hang_after{number("GPUFL_HANG_AFTER_MS", "--hang-after, in milliseconds,", 0,
                           1'000'000'000, /*fallback=*/60'000)};

  // With "replays", a graph gets one record for each replay, and its nodes get none.
  std::string graphs = in_header_if_set("graphs", text("GPUFL_GRAPHS"));

  // Windows of recording are opened and closed by the launcher's switch file, or by the host's
  // cudaProfilerStart and cudaProfilerStop. With neither, recording is always on.
  std::string switch_file = text("GPUFL_SWITCH");
  bool profiler_api = flag("GPUFL_PROFILER_API", "--capture-range");
  std::string window_source =
      in_header_if_set<std::string>("windows", profiler_api          ? "cuda-profiler-api"
                                               : switch_file.empty() ? ""
                                                                     : "launcher");

  bool has(Needs wanted) const { return (needs & wanted) != 0; }
  bool traces_replays() const { return graphs == "replays"; }
  bool has_windows() const { return !window_source.empty(); }
  // Whether the run cannot work without CUPTI's subscription.
  bool needs_subscription() const { return has(need::contexts) || profiler_api; }

  // Cubins get a quarter of the size limit, and the file gets the rest.
  uint64_t size_bytes() const { return max_size > 0 ? max_size : UINT64_MAX; }
  uint64_t cubin_bytes() const { return has(need::cubins) ? size_bytes() / 4 : 0; }
  SizeLimit file_size() const { return {size_bytes() - cubin_bytes(), keep_last}; }
};

}  // namespace gpufl
