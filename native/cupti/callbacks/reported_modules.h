#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace gpufl {

// The modules whose use the listeners have already heard of. CUPTI reports a module at each of its
// launches, and this spares a launch every lock. A module that loses its slot to another is only
// reported again. Thread-safe.
class ReportedModules {
 public:
  // Names a module until the next forget_all(). Take it before the listeners are called.
  uint64_t key_of(uint32_t module_id) const { return uint64_t{generation_} << 32 | module_id; }
  bool has(uint64_t key) const { return slots_[key % slots_.size()] == key; }
  void add(uint64_t key) { slots_[key % slots_.size()] = key; }
  // Call this when the listeners change, or when an id may be given to another module.
  void forget_all() { ++generation_; }

 private:
  std::atomic<uint32_t> generation_{1};
  std::array<std::atomic<uint64_t>, 1024> slots_{};
};

}  // namespace gpufl
