#pragma once

#include <string>
#include <vector>

#include "gpufl.h"
#include "passes/registry.h"

namespace gpufl {

// All the options of a capture. The constructor throws invalid_option.
struct Options : OptionGroup {
  explicit Options(Settings settings);

  std::vector<PassPlan> passes = plan_passes(list("GPUFL_PASSES", ','), settings());
  RunOptions run{settings(), needs_of_passes()};

  // The launcher that started this process and its run, as the manifest identifies them.
  std::string launch = text("GPUFL_LAUNCH");
  uint64_t run_number = number("GPUFL_RUN", "The run number", 0, 999);
  Millis init_timeout{number("GPUFL_INJECT_LAUNCH_WAIT_MS", "The deadline in milliseconds", 1,
                             GPUFL_MAX_INIT_TIMEOUT_MS, GPUFL_DEFAULT_INIT_TIMEOUT_MS)};
  // Whether to hold the first kernel until the launcher has answered that it is ready too.
  bool await_launcher = text("GPUFL_AWAIT_LAUNCHER") == "1";

  std::vector<std::string> pass_names() const;
  // Returns the "options" object of the file header.
  Json describe() const;

 private:
  Needs needs_of_passes() const;
};

}  // namespace gpufl
