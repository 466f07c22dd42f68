#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "host/own_memory.h"

namespace gpufl {

// The activity buffers. CUPTI returns one only when all the work in it has finished, so those
// still lent are also our one view of outstanding work. Thread-safe.
class BufferPool {
 public:
  // A buffer takes about 1,200 kernels. It is small since one running kernel holds it all back.
  static constexpr size_t buffer_bytes = 256 << 10;

  // The buffers that are still lent. CUPTI adds a record at each launch and fills it in when the
  // work ends, so while the oldest work stands still, its buffer changes only by growing.
  struct Backlog {
    uint64_t oldest_loan = 0;  // It is 0 if no buffer is lent.
    std::string oldest_content;
    size_t bytes = 0;

    bool stood_still_since(const Backlog& earlier) const {
      return oldest_loan != 0 && oldest_loan == earlier.oldest_loan &&
             oldest_content.compare(0, earlier.oldest_content.size(), earlier.oldest_content) == 0;
    }
  };

  struct Copy {
    const uint8_t* buffer;
    std::string content;  // Trailing zeros are cut off.
  };

  uint8_t* lend() {
    const std::lock_guard lock(mutex_);
    lent_.reserve(lent_.size() + 1);
    uint8_t* buffer = nullptr;
    if (spare_.empty()) {
      buffer = static_cast<uint8_t*>(std::malloc(buffer_bytes));
    } else {
      buffer = spare_.back();
      spare_.pop_back();
    }
    if (buffer) lent_.push_back({buffer, ++loans_});
    return buffer;
  }

  // Ignores a buffer that is not ours, as when the tool before us lent it.
  void take_back(uint8_t* buffer) {
    const std::lock_guard lock(mutex_);
    const auto found =
        std::find_if(lent_.begin(), lent_.end(), [&](Loan loan) { return loan.buffer == buffer; });
    if (found == lent_.end()) return;
    lent_.erase(found);
    if (spare_.size() < max_spare_buffers) {
      spare_.push_back(buffer);
    } else {
      std::free(buffer);
    }
  }

  // Returns how many loans have been made. They are numbered from 1.
  uint64_t loans() const {
    const std::lock_guard lock(mutex_);
    return loans_;
  }

  Backlog backlog() const {
    std::unique_lock lock(mutex_);
    const auto found = std::find_if(lent_.begin(), lent_.end(),
                                    [&](Loan loan) { return loan.number > written_off_; });
    if (found == lent_.end()) return {};
    const Loan oldest = *found;
    const auto count = static_cast<size_t>(lent_.end() - found);
    lock.unlock();
    return {oldest.number, content_of(oldest.buffer), count * buffer_bytes};
  }

  // Returns copies of the oldest buffers that are still lent.
  std::vector<Copy> copy_oldest(size_t most) const {
    const std::lock_guard lock(mutex_);
    std::vector<Copy> copies;
    for (const Loan loan : lent_) {
      if (loan.number > written_off_ && copies.size() < most)
        copies.push_back({loan.buffer, content_of(loan.buffer)});
    }
    return copies;
  }

  // Leaves the loans up to this one out of the backlog, since they may have gone to another tool.
  void write_off(uint64_t loan) {
    const std::lock_guard lock(mutex_);
    written_off_ = std::max(written_off_, loan);
  }

 private:
  static constexpr size_t max_spare_buffers = 16;

  // The kernel makes the copy, since CUPTI is writing there, and another tool may have freed it.
  static std::string content_of(const uint8_t* buffer) {
    std::string copy = copy_of_memory(buffer, buffer_bytes);
    copy.resize(copy.find_last_not_of('\0') + 1);
    return copy;
  }

  struct Loan {
    uint8_t* buffer;
    uint64_t number;
  };

  mutable std::mutex mutex_;
  std::vector<Loan> lent_;
  std::vector<uint8_t*> spare_;
  uint64_t loans_ = 0, written_off_ = 0;
};

}  // namespace gpufl
