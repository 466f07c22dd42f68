#pragma once

#include <atomic>
#include <mutex>

#include "cupti/driver/context_map.h"

namespace gpufl {

// The contexts that a capture has met. None can end while it is being armed or waited for.
class KnownContexts {
 public:
  // Runs `arm` once, unless close() was called. Other launches on the context wait meanwhile.
  template <class Arm>
  void arm_once(CUcontext context, Arm arm) {
    // This is checked before the lock too, which disarming holds while it waits for the GPU.
    if (closed_) return;
    auto known = known_.find(context);
    if (!known) known = known_.add(context, std::make_shared<Known>());
    const std::lock_guard lock(known->arming);
    if (known->attempted || closed_) return;
    known->attempted = true;
    arm();
  }

  template <class Disarm>
  void end(CUcontext context, Disarm disarm) {
    const auto known = known_.find(context);
    if (!known) return;
    const std::scoped_lock lock(known->arming, known->alive);
    disarm();
    known->ended = true;
    known_.take(context);
  }

  // Each context stays alive during its visit.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [context, known] : known_.all()) {
      const std::lock_guard lock(known->alive);
      if (!known->ended) visit(context);
    }
  }

  void close() { closed_ = true; }
  auto all() const { return known_.all(); }

 private:
  struct Known {
    std::mutex arming, alive;
    bool attempted = false, ended = false;
  };

  ContextMap<Known> known_;
  std::atomic<bool> closed_{false};
};

}  // namespace gpufl
