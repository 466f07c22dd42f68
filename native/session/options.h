#pragma once

#include <string>
#include <vector>

#include "gpufl.h"
#include "passes/registry.h"

namespace gpufl {

// All the options of a capture. The constructor throws invalid_option.
struct Options : OptionGroup {
  // The members have been checked one by one. What is left are the rules on their combinations.
  explicit Options(Settings settings) : OptionGroup(settings) {
    if (run.keep_last_asked && run.max_size == 0) {
      throw Failure(reason::invalid_option,
                    "--keep-last (keep_last=) keeps the newest records within --max-size "
                    "(max_size=). Give that too.");
    }
    // Without tracing, as in the sass pass, there is nothing to delete, and the option has no
    // effect.
    if (run.keep_last_asked && run.has(need::all_rows) && run.has(need::tracing)) {
      throw Failure(
          reason::invalid_option,
          "--keep-last (keep_last=) deletes the oldest records, and those are the launches "
          "that the counters pass measures. Leave out one of the two.");
    }
    if (!run.graphs.empty() && run.graphs != "nodes" && !run.traces_replays()) {
      throw Failure(reason::invalid_option,
                    "--graphs (graphs=) must be nodes or replays, not '" + run.graphs + "'.");
    }
    if (run.traces_replays() && run.has(need::contexts)) {
      throw Failure(reason::invalid_option,
                    "--graphs replays (graphs=) does not time the kernels inside graphs, which the "
                    "counters, pcsampling and sass passes need. Leave out the option or those "
                    "passes.");
    }
    if (run.traces_replays() && run.cupti.detach && run.has_windows()) {
      throw Failure(reason::invalid_option,
                    "--graphs replays needs CUPTI attached whenever a graph is made, so it cannot "
                    "go with --detach-cupti. Leave one out.");
    }
    if (run.cupti.detach && run.has_windows() && run.needs_subscription()) {
      throw Failure(reason::invalid_option,
                    "Between windows, CUPTI can be detached only with the kernel pass alone, and "
                    "without --capture-range.");
    }
  }

  std::vector<PassPlan> passes = plan_passes(list("GPUFL_PASSES", ','), settings());
  RunOptions run{settings(), needs_of_passes()};

  // The launcher that started this process and its run, as the manifest identifies them.
  std::string launch = text("GPUFL_LAUNCH");
  uint64_t run_number = number("GPUFL_RUN", "The run number", 0, 999);
  Millis init_timeout{number("GPUFL_INJECT_LAUNCH_WAIT_MS", "The deadline in milliseconds", 1,
                             GPUFL_MAX_INIT_TIMEOUT_MS, GPUFL_DEFAULT_INIT_TIMEOUT_MS)};
  // Whether to hold the first kernel until the launcher has answered that it is ready too.
  bool await_launcher = text("GPUFL_AWAIT_LAUNCHER") == "1";

  std::vector<std::string> pass_names() const {
    std::vector<std::string> names;
    names.reserve(passes.size());
    for (const PassPlan& pass : passes) names.emplace_back(pass.name);
    return names;
  }

  // Returns the "options" object of the file header. The options of tracing come first, then those
  // of the other passes, and then the limits.
  Json describe() const {
    Json tracing, others;
    for (const PassPlan& pass : passes)
      (pass.needs & need::tracing ? tracing : others).merge(pass.header);
    return tracing.merge(run.cupti.header()).merge(others).merge(run.header());
  }

 private:
  Needs needs_of_passes() const {
    Needs needs = 0;
    for (const PassPlan& pass : passes) needs |= pass.needs;
    return needs;
  }
};

}  // namespace gpufl
