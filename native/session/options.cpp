#include "session/options.h"

namespace gpufl {

// The members have been checked one by one. What is left are the rules on their combinations.
Options::Options(Settings settings) : OptionGroup(settings) {
  if (run.keep_last_asked && run.max_size == 0) {
    throw Failure(reason::invalid_option,
                  "--keep-last (keep_last=) keeps the newest records within --max-size "
                  "(max_size=). Give that too.");
  }
  if (run.cupti.detach && run.has_windows() && run.needs_subscription()) {
    throw Failure(reason::invalid_option,
                  "Between windows, CUPTI can be detached only with the kernel pass alone, and "
                  "without --capture-range.");
  }
}

Needs Options::needs_of_passes() const {
  Needs needs = 0;
  for (const PassPlan& pass : passes) needs |= pass.needs;
  return needs;
}

std::vector<std::string> Options::pass_names() const {
  std::vector<std::string> names;
  names.reserve(passes.size());
  for (const PassPlan& pass : passes) names.emplace_back(pass.name);
  return names;
}

// The options of tracing come first, then those of the other passes, and then the limits.
Json Options::describe() const {
  Json tracing, others;
  for (const PassPlan& pass : passes)
    (pass.needs & need::tracing ? tracing : others).merge(pass.header);
  return tracing.merge(run.cupti.header()).merge(others).merge(run.header());
}

}  // namespace gpufl
