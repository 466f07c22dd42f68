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
  // About 1,200 kernels. One running kernel holds its whole buffer back, so larger is not better.
  static constexpr size_t buffer_bytes = 256 << 10;

  // What is outstanding. CUPTI adds a record at each launch and fills it in when the work ends, so
  // while the oldest work stands still, its buffer changes only by growing.
  struct Backlog {
    uint64_t oldest_loan = 0;  // 0 if there is none
    std::string oldest_content;
    size_t bytes = 0;

    bool stood_still_since(const Backlog& earlier) const {
      return oldest_loan != 0 && oldest_loan == earlier.oldest_loan &&
             oldest_content.compare(0, earlier.oldest_content.size(), earlier.oldest_content) == 0;
    }
  };

  struct Copy {
    const uint8_t* buffer;
    std::string content;  // without its trailing zeros
  };

  uint8_t* lend();
  // It leaves alone a buffer that the tool before us lent.
  void take_back(uint8_t* buffer);

  // Loans are numbered from 1.
  uint64_t loans() const;
  Backlog backlog() const;
  // Of those still lent.
  std::vector<Copy> copy_oldest(size_t most) const;
  // Stops counting on the loans up to this one, which have gone to another tool.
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
