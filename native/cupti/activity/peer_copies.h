#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"

namespace gpufl {

// Traces the copies between GPUs only once the process can make one. CUPTI's kind of record for
// them costs each node of a graph 0.2 us at every replay, even if the graph copies nothing.
//
// A process cannot name another GPU's memory without a second context, an import, or an allocation
// that is placed there. After any of those, the kind is enabled on entry to the next copy or
// replay. So the watch must begin before CUDA does, and have no break. Thread-safe.
class PeerCopies final : public CallWatch {
 public:
  static constexpr ActivityKind kind = CUPTI_ACTIVITY_KIND_MEMCPY2;

  // `gate` is null if this CUPTI can switch tracing beside launches.
  PeerCopies(const Cupti& cupti, std::shared_ptr<Writer> writer, std::shared_ptr<LaunchGate> gate);

  std::vector<CUpti_CallbackId> calls() const override;
  void on_call(CUpti_CallbackId id, const CUpti_CallbackData& call) override;
  void on_context_created(CUcontext context) override;

  // Call this if the process may have reached another GPU unseen.
  void assume_reached() { reached_ = true; }
  // Call this before the callbacks end, if tracing is to go on.
  void enable();
  // Enables nothing from now on. If asked, it disables the kind, and launches must then be paused.
  void end(bool disable);

 private:
  enum class Role : uint8_t {
    none,
    fills,  // It is watched only so that it passes the gate.
    copies,
    copies_to_peer,
    reaches,
    places,
  };

  static Role role_of(std::string_view name);
  void note_device(int device);
  LaunchGate::Hold hold_launches();

  const Cupti& cupti_;
  const std::shared_ptr<Writer> writer_;
  const std::shared_ptr<LaunchGate> gate_;
  std::vector<Role> roles_;  // It is indexed by callback id.
  std::atomic<int> contexts_{0}, first_device_{-1};
  std::atomic<bool> reached_{false}, settled_{false};
  std::mutex switching_;
  bool enabled_ = false, has_waited_ = false;
};

}  // namespace gpufl
