#include "cupti/activity/buffer_pool.h"

#include <algorithm>
#include <cstdlib>

#include "host/own_memory.h"

namespace gpufl {
namespace {

constexpr size_t max_spare_buffers = 16;

// The kernel makes the copy, since CUPTI is writing there, and another tool may have freed it.
std::string content_of(const uint8_t* buffer) {
  std::string copy = copy_of_memory(buffer, BufferPool::buffer_bytes);
  copy.resize(copy.find_last_not_of('\0') + 1);
  return copy;
}

}  // namespace

uint8_t* BufferPool::lend() {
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

void BufferPool::take_back(uint8_t* buffer) {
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

uint64_t BufferPool::loans() const {
  const std::lock_guard lock(mutex_);
  return loans_;
}

BufferPool::Backlog BufferPool::backlog() const {
  std::unique_lock lock(mutex_);
  const auto found = std::find_if(lent_.begin(), lent_.end(),
                                  [&](Loan loan) { return loan.number > written_off_; });
  if (found == lent_.end()) return {};
  const Loan oldest = *found;
  const auto count = static_cast<size_t>(lent_.end() - found);
  lock.unlock();
  return {oldest.number, content_of(oldest.buffer), count * buffer_bytes};
}

std::vector<BufferPool::Copy> BufferPool::copy_oldest(size_t most) const {
  const std::lock_guard lock(mutex_);
  std::vector<Copy> copies;
  for (const Loan loan : lent_) {
    if (loan.number > written_off_ && copies.size() < most)
      copies.push_back({loan.buffer, content_of(loan.buffer)});
  }
  return copies;
}

void BufferPool::write_off(uint64_t loan) {
  const std::lock_guard lock(mutex_);
  written_off_ = std::max(written_off_, loan);
}

}  // namespace gpufl
