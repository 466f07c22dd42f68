#pragma once

#include <array>
#include <mutex>

#include "host/per_process.h"

namespace gpufl {

// Several T, each behind its own lock, for state that every launch touches. With one lock, threads
// that launch at once would spend longer waiting for it than in the driver.
template <class T>
class Sharded {
 public:
  // Calls `use` with the calling thread's shard, under that shard's lock.
  template <class Use>
  auto with_own(Use use) {
    return with(thread_id(), use);
  }

  // Does the same with the shard that belongs to `key`.
  template <class Use>
  auto with(uint32_t key, Use use) {
    Shard& shard = shards_[key % shards_.size()];
    const std::lock_guard lock(shard.mutex);
    return use(shard.value);
  }

  template <class Use>
  void for_each(Use use) {
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.mutex);
      use(shard.value);
    }
  }

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
    T value{};
  };

  std::array<Shard, 32> shards_;
};

}  // namespace gpufl
