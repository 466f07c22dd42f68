#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>

#include "cupti/callbacks/subscription.h"
#include "cupti/code/used_codes.h"
#include "format/cubin_file.h"
#include "format/writer.h"

namespace gpufl {

// Stores the cubin of each module whose kernels ran. One step of PyTorch uses tens of megabytes of
// cubins within milliseconds, so a launch copies nothing: each cubin stays in CUPTI's memory until
// a thread of ours stores it. Thread-safe.
class CubinKeeper : public std::enable_shared_from_this<CubinKeeper> {
 public:
  CubinKeeper(const Cupti& cupti, std::shared_ptr<Writer> writer, std::shared_ptr<UsedCodes> codes,
              const std::string& output, uint64_t memory_limit, uint64_t disk_limit)
      : cupti_(cupti),
        writer_(std::move(writer)),
        codes_(std::move(codes)),
        folder_(absolute_path(output) + "/cubins"),
        memory_limit_(memory_limit),
        disk_left_(disk_limit) {}

  // Queues the module's cubin, unless it has been seen. This is called at every launch.
  void keep(const Module& module) {
    const std::lock_guard lock(mutex_);
    if (closed_ || module.cubin.empty() || !seen_.insert(module.id).second) return;
    waiting_.push_back({module.id, module.cubin, {}});
    if (storing_) return;
    in_background([self = shared_from_this()] { self->store_all(); });
    storing_ = true;
  }

  // These copy the queued cubins that CUPTI is about to free.
  void on_unload(uint32_t module_id) {
    const std::scoped_lock lock(reading_, mutex_);
    seen_.erase(module_id);
    for (Waiting& cubin : waiting_) {
      if (cubin.module_id == module_id) copy_out(cubin);
    }
  }

  void on_context_ending() {
    const std::scoped_lock lock(reading_, mutex_);
    for (Waiting& cubin : waiting_) copy_out(cubin);
  }

  // Waits up to `limit` for the queue to empty, and then copies what is left. CUPTI's memory is
  // safe to rely on only while we are told of unloads.
  void close(Millis limit) {
    std::unique_lock lock(mutex_);
    idle_.wait_for(lock, limit, [&] { return waiting_.empty(); });
    closed_ = true;
    lock.unlock();
    on_context_ending();
  }

  // Returns whether the keeper's thread, which calls CUPTI for each cubin, ends within `limit`.
  bool goes_idle_within(Millis limit) {
    std::unique_lock lock(mutex_);
    return idle_.wait_for(lock, limit, [&] { return !storing_; });
  }

  // Waits for the disk, and notes what has not reached it.
  void await_stored(Millis limit) {
    if (goes_idle_within(limit)) return;
    note_missing("storage was too slow. Write to a faster or local disk.");
  }

 private:
  struct Waiting {
    uint32_t module_id;
    // It points into CUPTI's memory, and is empty once it has been copied.
    std::string_view borrowed;
    std::string copy;
  };

  void copy_out(Waiting& cubin) {
    const std::string_view borrowed = std::exchange(cubin.borrowed, {});
    if (borrowed.empty()) return;
    const bool fits = copied_bytes_ + borrowed.size() <= memory_limit_;
    if (!fits || attempt([&] { cubin.copy = borrowed; })) {
      return note_missing(
          "they would pass the memory cap. Raise --max-memory, or use a faster disk.");
    }
    copied_bytes_ += borrowed.size();
  }

  void store_all() {
    for (;;) {
      std::unique_lock reading(reading_);
      auto next = take_next();
      if (!next) return;
      auto failure = attempt([&] { next->copy.append(next->borrowed); });
      reading.unlock();
      if (!failure && !next->copy.empty()) failure = attempt([&] { store(next->copy); });
      if (failure) attempt([&] { note_missing(failure->what()); });
    }
  }

  std::optional<Waiting> take_next() {
    const std::lock_guard lock(mutex_);
    if (waiting_.empty()) {
      storing_ = false;
      idle_.notify_all();
      return std::nullopt;
    }
    Waiting next = std::move(waiting_.front());
    waiting_.pop_front();
    copied_bytes_ -= next.copy.size();
    return next;
  }

  void store(const std::string& image) {
    const uint32_t checksum = cupti_.cubin_crc(image);
    codes_->add_checksum(image, checksum);
    CubinFile file(folder_, checksum, image);
    if (file.exists()) return;
    file.compress_if_large(zstd_);
    if (file.content().size() > disk_left_) {
      return note_missing("they would pass a quarter of --max-size. Raise it.");
    }
    disk_left_ -= file.content().size();
    file.write();
  }

  void note_missing(const std::string& cause) {
    if (missing_noted_.exchange(true)) return;
    writer_->note_caution(
        "Some kernels lack SASS and source lines, or show those of a near twin, since their cubins "
        "were not stored: " +
        cause);
  }

  const Cupti& cupti_;
  const std::shared_ptr<Writer> writer_;
  const std::shared_ptr<UsedCodes> codes_;
  const std::string folder_;
  const uint64_t memory_limit_;
  uint64_t disk_left_;
  const Zstd zstd_;

  // The keeper's thread holds `reading_` while it copies a cubin out of CUPTI's memory, which takes
  // milliseconds. Unloads wait for that, and launches, which take only `mutex_`, do not.
  std::mutex reading_, mutex_;
  std::condition_variable idle_;
  std::unordered_set<uint32_t> seen_;
  std::deque<Waiting> waiting_;
  uint64_t copied_bytes_ = 0;
  bool storing_ = false, closed_ = false;
  std::atomic<bool> missing_noted_{false};
};

}  // namespace gpufl
