#pragma once

#include <optional>

#include "host/failure.h"

namespace gpufl {

// The outcome of enabling the activity kinds that the passes require. It deliberately holds no
// count: some passes require no kind, so "none enabled" says nothing about readiness.
class ActivityTally {
 public:
  void record_failure(const Failure& failure) {
    if (!failure_) failure_ = failure;
  }

  void mark_evaluated() { evaluated_ = true; }

  // Returns nothing when the capture is ready.
  std::optional<Failure> failure() const {
    if (failure_ || evaluated_) return failure_;
    return Failure(reason::activity_not_enabled,
                   "The required CUPTI activity kinds were not enabled. Run `gpufl doctor`.");
  }

 private:
  bool evaluated_ = false;
  std::optional<Failure> failure_;
};

}  // namespace gpufl
