#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cupti/callbacks/subscription.h"

namespace gpufl {

// Matches the launches of graphs with the records of whole replays. That shows whether any record
// is missing, and which ones belong to a window.
//
// CUPTI 13.0 crashes at the launch of a graph that was instantiated while this kind of record was
// off. So the kind is enabled only once, before CUDA starts, and stays on between windows.
// Thread-safe.
class ReplayLedger final : public CallWatch {
 public:
  static constexpr ActivityKind kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE;

  struct Balance {
    uint64_t launched, missing;
  };

  explicit ReplayLedger(bool has_windows) : has_windows_(has_windows) {}

  bool has_windows() const { return has_windows_; }
  // Sets whether the launches from now on belong to the capture. Call it while launches are held
  // for the switch, since CUPTI 13.0 can mistime a replay while the kinds of its nodes are off.
  void set_open(bool open) { open_ = open; }
  // Sets whether a record belongs to the capture even if no callback has shown its launch.
  void set_taking_all(bool on) { taking_all_ = on; }
  // Call this before the callbacks end.
  void lose_callbacks() {
    if (open_) taking_all_ = true;
  }

  std::vector<CUpti_CallbackId> calls() const override { return {plain, per_thread}; }

  // A launch is noted on entry, since its record may be delivered before the call returns. It may
  // yet wait at the gate then, so only its return shows on which side of a switch it ran.
  void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) override {
    if (id != plain && id != per_thread) return;
    const std::lock_guard lock(mutex_);
    if (call.callbackSite == CUPTI_API_ENTER) {
      awaited_[call.correlationId] = false;
    } else if (!open_ || *static_cast<const CUresult*>(call.functionReturnValue) != CUDA_SUCCESS) {
      awaited_.erase(call.correlationId);
    } else if (const auto found = awaited_.find(call.correlationId); found != awaited_.end()) {
      found->second = true;
    }
  }

  // Returns whether a record belongs to the capture. One that is not `delivered` will come again.
  bool accepts(uint32_t correlation_id, bool delivered) {
    const std::lock_guard lock(mutex_);
    const auto found = awaited_.find(correlation_id);
    const bool is_known = found != awaited_.end();
    const bool wanted = taking_all_ || (is_known && (found->second || open_));
    if (is_known && delivered) awaited_.erase(found);
    recorded_ += wanted && delivered;
    return wanted;
  }

  // Call this once the ledger is closed, and CUPTI has delivered all that it has.
  Balance balance() {
    const std::lock_guard lock(mutex_);
    const auto missing = static_cast<uint64_t>(
        std::count_if(awaited_.begin(), awaited_.end(), [](auto each) { return each.second; }));
    return {recorded_ + missing, missing};
  }

 private:
  static constexpr CUpti_CallbackId plain = CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
                                    per_thread = CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz;

  const bool has_windows_;
  std::atomic<bool> open_{false}, taking_all_{false};
  std::mutex mutex_;
  // The launches without a record, by correlation id. The value says whether the call has returned,
  // and so is owed one.
  std::unordered_map<uint32_t, bool> awaited_;
  uint64_t recorded_ = 0;
};

}  // namespace gpufl
