#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "format/writer.h"

namespace gpufl {

// Interns CUPTI's name pointers without hashing the text or taking a lock. The text is still
// compared, since an address can come back with another name. Not thread-safe.
class SymbolCache {
 public:
  explicit SymbolCache(Writer& writer) : writer_(writer) {}

  StringId intern(const char* symbol) {
    if (!symbol) symbol = "(unknown)";
    const uint64_t mixed = reinterpret_cast<uintptr_t>(symbol) * 0x9E3779B97F4A7C15;
    Slot& slot = slots_[mixed >> (64 - slot_bits)];
    if (!slot.used || std::strcmp(slot.text.c_str(), symbol) != 0) {
      slot.id = writer_.intern(symbol);
      slot.text = symbol;
      slot.used = true;
    }
    return slot.id;
  }

 private:
  static constexpr int slot_bits = 10;
  struct Slot {
    std::string text;
    StringId id{};
    bool used = false;
  };

  Writer& writer_;
  std::array<Slot, 1 << slot_bits> slots_;
};

}  // namespace gpufl
