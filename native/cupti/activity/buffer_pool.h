#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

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

  uint8_t* lend();
  // Ignores a buffer that is not ours, as when the tool before us lent it.
  void take_back(uint8_t* buffer);

  // Returns how many loans have been made. They are numbered from 1.
  uint64_t loans() const;
  Backlog backlog() const;
  // Returns copies of the oldest buffers that are still lent.
  std::vector<Copy> copy_oldest(size_t most) const;
  // Leaves the loans up to this one out of the backlog, since they may have gone to another tool.
  void write_off(uint64_t loan);

 private:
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
