#pragma once

#include <optional>

#include "cupti/activity/activity_stream.h"
#include "cupti/callbacks/subscription.h"

namespace gpufl {

// Holds the host's launches, copies and fills back while it lives. They wait in the callbacks of a
// gated subscription: `held`, or else one of its own. If another tool has that, they wait in
// CUPTI's clock, and then only a thread of our own may make the pause. Throws if they cannot.
class LaunchPause {
 public:
  LaunchPause(const Cupti& cupti, Subscription* held, ActivityStream& stream);

 private:
  std::optional<Subscription> own_;
  LaunchGate::Hold hold_;
  ActivityStream::CallTracing calls_;  // ends first, so that it meets no call
};

}  // namespace gpufl
