#pragma once

#include <algorithm>
#include <utility>

#include "host/background.h"

namespace gpufl {

// When to save a context's SASS counts while the program runs, so that a kill does not lose them.
// Reading them needs an idle GPU, and so holds launches back. Not thread-safe.
class Checkpoints {
 public:
  void note_launch() {
    unsaved_ = true;
    launched_since_poll_ = true;
  }

  // Call it on a timer. True while launches are to be held, so that the GPU can go idle.
  bool poll() {
    const auto now = Clock::now();
    const bool busy = std::exchange(launched_since_poll_, false);
    if (holding_ && now >= held_until_) {
      // The queue is deep, or a kernel waits for a launch that we hold.
      patience_ = std::min(2 * patience_, most_patience);
      rest_from(now, 4 * patience_);
    } else if (!holding_ && unsaved_ && now >= due_ + (busy ? extra_rest_if_busy : Millis(0))) {
      holding_ = true;
      held_until_ = now + patience_;
    }
    return holding_;
  }

  Clock::time_point held_until() const { return holding_ ? held_until_ : Clock::time_point(); }

  // Checkpoints take a tenth of the time at most. Each adds a row for every instruction that ran,
  // so they also grow rarer as the run grows longer.
  void note_saved(Clock::duration cost) {
    const auto now = Clock::now();
    unsaved_ = false;
    rest_from(now, std::max(10 * cost, (now - began_) / 20));
  }

 private:
  static constexpr Millis most_patience{8'000}, extra_rest_if_busy{1'000};

  void rest_from(Clock::time_point now, Clock::duration rest) {
    holding_ = false;
    due_ = now + rest;
  }

  const Clock::time_point began_ = Clock::now();
  Clock::time_point due_ = began_, held_until_;
  Millis patience_{250};
  bool unsaved_ = false, launched_since_poll_ = false, holding_ = false;
};

}  // namespace gpufl
