#pragma once

#include <atomic>
#include <vector>

#include "cupti/callbacks/subscription.h"

namespace gpufl {

// Counts the replays of graphs that must have a record. Those are the ones that were launched
// with tracing on from the start of their call to its end. Thread-safe.
class ReplayCount final : public CallWatch {
 public:
  void set_tracing(bool on) { period_ = on ? ++periods_ : 0; }
  uint64_t launched() const { return launched_; }

  std::vector<CUpti_CallbackId> calls() const override { return {plain, per_thread}; }

  void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) override {
    if (id != plain && id != per_thread) return;
    if (call.callbackSite == CUPTI_API_ENTER) {
      entry_ = {period_, call.correlationId};
    } else if (entry_.correlation_id == call.correlationId && entry_.period != 0 &&
               entry_.period == period_ &&
               *static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS) {
      ++launched_;
    }
  }

 private:
  static constexpr CUpti_CallbackId plain = CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
                                    per_thread = CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz;

  struct Entry {
    uint32_t period, correlation_id;
  };
  static inline thread_local Entry entry_{};

  // Each period of tracing has a number, and the time between them has 0.
  std::atomic<uint32_t> period_{0}, periods_{0};
  std::atomic<uint64_t> launched_{0};
};

}  // namespace gpufl
