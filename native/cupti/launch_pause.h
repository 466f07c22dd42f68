#pragma once

#include <optional>

#include "cupti/subscription.h"

namespace gpufl {

// Holds the host's launches, copies and fills back while it lives. It needs a gated subscription:
// `held`, or else one of its own. If another tool has that, it can do nothing.
class LaunchPause {
 public:
  LaunchPause(const Cupti& cupti, const std::optional<Subscription>& held);

 private:
  std::optional<Subscription> own_;
  LaunchGate::Hold hold_;
};

}  // namespace gpufl
