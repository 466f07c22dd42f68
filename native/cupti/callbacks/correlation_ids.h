#pragma once

#include <atomic>
#include <cstdint>

namespace gpufl {

// Atomically sets `highest` to `id`, unless it is already higher.
inline void raise_to(std::atomic<uint32_t>& highest, uint32_t id) {
  for (uint32_t known = highest; id > known && !highest.compare_exchange_weak(known, id);) {
  }
}

// CUPTI counts calls from 1 again once it has been detached, and a capture's ids must not repeat.
// Thread-safe.
class CorrelationIds {
 public:
  uint32_t unique(uint32_t from_cupti) const { return from_cupti + base_; }

  // Comes before the next restart(), for at least the highest id that was stored.
  void note_used(uint32_t id) { raise_to(highest_, id); }

  void restart() { base_ = highest_.load(); }

 private:
  std::atomic<uint32_t> base_{0}, highest_{0};
};

}  // namespace gpufl
