#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <string>

#include "format/rows.h"
#include "host/json.h"
#include "session/options.h"

namespace gpufl {

// These are the only environment variables that a capture stores.
inline constexpr std::array kept_variables{
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING",
    // The rank, the job's size and the node's share, as gpufl/model/ranks.py reads them.
    "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",                                      // torchrun
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",  // Open MPI
    "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS",                                     // MPICH
    "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_GTIDS", "SLURM_PTY_PORT"};

inline std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Returns a name that the host's name, the pid and the start time make unique.
inline std::string capture_file_name(const Options& options, int64_t started_ns) {
  std::string host = host_name();
  std::replace(host.begin(), host.end(), '/', '_');
  return "run" + std::to_string(options.run_number) + "-" + host + "-" + std::to_string(getpid()) +
         "-" + std::to_string(started_ns) + ".gpufl";
}

inline Json capture_file_header(const Options& options, const char* mode,
                                const ClockAnchor& started) {
  Json variables;
  for (const char* name : kept_variables) {
    if (const char* value = std::getenv(name)) variables.text(name, value);
  }
  Json header;
  if (!options.launch.empty()) header.text("launch", options.launch);
  if (options.run.keep_last) header.flag("parts", true);
  return header.text("gpufl", GPUFL_VERSION)
      .text("host", host_name())
      .number("pid", getpid())
      .text("program", program_invocation_short_name)
      .number("run", options.run_number)
      .text("mode", mode)
      .list("passes", options.pass_names())
      .object("options", options.describe())
      .object("environment", variables)
      .number("realtime_ns", started.realtime_ns)
      .number("monotonic_ns", started.monotonic_ns)
      .object("tables", describe_tables());
}

}  // namespace gpufl
