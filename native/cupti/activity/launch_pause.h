#pragma once

#include <optional>

#include "cupti/activity/activity_stream.h"
#include "cupti/callbacks/subscription.h"

namespace gpufl {

// Holds back the host's launches, copies and fills while it lives. They wait in the callbacks of a
// gated subscription, which is `held` or else a temporary one. If another tool has the
// subscription, they wait in CUPTI's clock, and then the pause must be made on one of our own
// threads. The constructor throws if neither way is possible.
class LaunchPause {
 public:
  LaunchPause(const Cupti& cupti, Subscription* held, ActivityStream& stream);

 private:
  std::optional<Subscription> own_;
  LaunchGate::Hold hold_;
  // It is destroyed before hold_, so that call tracing ends while no call is under way.
  ActivityStream::CallTracing calls_;
};

}  // namespace gpufl
