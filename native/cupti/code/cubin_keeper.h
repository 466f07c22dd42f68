#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"

namespace gpufl {

// Stores the cubin of each module whose kernels ran. One step of PyTorch uses tens of megabytes of
// cubins within milliseconds, so a launch copies nothing: each cubin stays in CUPTI's memory until
// a thread of ours stores it. Thread-safe.
class CubinKeeper : public std::enable_shared_from_this<CubinKeeper> {
 public:
  CubinKeeper(const Cupti& cupti, std::shared_ptr<Writer> writer, const std::string& output,
              uint64_t memory_limit, uint64_t disk_limit);

  // Queues the module's cubin, unless it has been seen. This is called at every launch.
  void keep(const Module& module);
  // These copy the queued cubins that CUPTI is about to free.
  void on_unload(uint32_t module_id);
  void on_context_ending();

  // Waits up to `limit` for the queue to empty, and then copies what is left. CUPTI's memory is
  // safe to rely on only while we are told of unloads.
  void close(Millis limit);
  // Returns whether the keeper's thread, which calls CUPTI for each cubin, ends within `limit`.
  bool goes_idle_within(Millis limit);
  // Waits for the disk, and notes what has not reached it.
  void await_stored(Millis limit);

 private:
  struct Waiting {
    uint32_t module_id;
    // It points into CUPTI's memory, and is empty once it has been copied.
    std::string_view borrowed;
    std::string copy;
  };

  void copy_out(Waiting& cubin);
  void store_all();
  void store(const std::string& image);
  void note_missing(const std::string& cause);

  const Cupti& cupti_;
  const std::shared_ptr<Writer> writer_;
  const std::string folder_;
  const uint64_t memory_limit_;
  uint64_t disk_left_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::unordered_set<uint32_t> seen_;
  std::deque<Waiting> waiting_;
  uint64_t copied_bytes_ = 0;
  bool storing_ = false, closed_ = false;
  std::atomic<bool> missing_noted_{false};
};

}  // namespace gpufl
