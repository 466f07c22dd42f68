#include "callsites/python/cpython/memory.h"

#include <algorithm>

#include "host/own_memory.h"

namespace gpufl::python {

void Memory::copy(Address address, char* to, size_t count) {
  if (!blocks_) {
    std::memcpy(to, pointer_to(address), count);
    return;
  }
  while (count > 0) {
    const size_t skipped = address % block_bytes, taken = std::min(count, block_bytes - skipped);
    Block& block = (*blocks_)[address / block_bytes % blocks_->size()];
    if (block.address != address - skipped) {
      block.address = address - skipped;
      if (!read_own_memory(pointer_to(block.address), block.bytes.data(), block_bytes)) {
        block.bytes.fill(0);
        failed_ = true;
      }
    }
    to = std::copy_n(block.bytes.data() + skipped, taken, to);
    address += taken;
    count -= taken;
  }
}

// Both of the processors that CUDA runs on are little-endian.
uint64_t Memory::read_checked(Address address, size_t count) {
  uint64_t value = 0;
  copy(address, reinterpret_cast<char*>(&value), count);
  return value;
}

std::string Memory::bytes(Address address, size_t count) {
  std::string result(count, 0);
  copy(address, result.data(), count);
  return result;
}

std::string Memory::c_string(Address address) {
  std::string text;
  while (text.size() < 4096) {
    const char letter = read<char>(address++);
    if (letter == 0) break;
    text += letter;
  }
  return text;
}

bool Evidence::holds_safely() const {
  constexpr size_t most = 128;
  std::array<iovec, most> places;
  std::array<uint64_t, most> values;
  for (size_t first = 0; first < words_.size(); first += most) {
    const Word* words = &words_[first];
    const size_t count = std::min(most, words_.size() - first);
    for (size_t at = 0; at < count; ++at) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      places[at] = {reinterpret_cast<void*>(words[at].address), sizeof(uint64_t)};
    }
    if (!gather_own_memory(places.data(), count, values.data(), count * sizeof(uint64_t))) {
      return false;
    }
    for (size_t at = 0; at < count; ++at) {
      if ((values[at] & words[at].mask) != words[at].value) return false;
    }
  }
  return true;
}

}  // namespace gpufl::python
