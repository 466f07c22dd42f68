#pragma once

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "host/clock.h"

namespace gpufl {

// Counts the stream captures that the host has open. Waiting for a context would invalidate them,
// so a wait first takes a turn: a period in which none is open and none may begin. Thread-safe.
class StreamCaptures {
 public:
  struct EndTurn {
    void operator()(StreamCaptures* captures) const {
      captures->update([&] { --captures->turns_; });
    }
  };
  // Keeps new stream captures from beginning while it lives.
  using Turn = std::unique_ptr<StreamCaptures, EndTurn>;

  void begin() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turns_ == 0 || open_ > 0; });
    ++open_;
  }

  // Also holds the caller until a turn that was waiting for this moment is over, so that the host
  // does not replay its new graph into a recording that should have ended.
  void end() {
    update([&] { open_ = std::max(open_ - 1, 0); });
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, longest_hold, [&] { return open_ > 0 || turns_ == 0; });
  }

  // Counts a stream capture that began before we were attached.
  void notice() {
    update([&] { open_ = std::max(open_, 1); });
  }

  // Forgets the open stream captures, since the process is ending and they no longer matter.
  void abandon() {
    update([&] { open_ = 0; });
  }

  bool any_open() const {
    const std::lock_guard lock(mutex_);
    return open_ > 0;
  }

  // Returns a turn, or null if a stream capture is open.
  Turn try_turn() {
    const std::lock_guard lock(mutex_);
    if (open_ == 0) ++turns_;
    return Turn(open_ == 0 ? this : nullptr);
  }

  // Asks for the next turn, which await_turn() then waits for.
  Turn book_turn() {
    update([&] { ++turns_; });
    return Turn(this);
  }

  void await_turn() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return open_ == 0; });
  }

 private:
  static constexpr Millis longest_hold{10'000};

  template <class Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  int open_ = 0, turns_ = 0;
};

}  // namespace gpufl
