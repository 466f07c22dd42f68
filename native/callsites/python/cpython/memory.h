// The two ways to read the interpreter's memory, behind one interface.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace gpufl::python {

using Address = uintptr_t;

class Memory {
 public:
  // Plain loads, for what the calling thread's own frames keep alive.
  static Memory direct() { return Memory(nullptr); }
  // Reads through the kernel, which no address can crash. What cannot be read comes back as zeros.
  // It keeps the blocks that it has read, so make a new one to see a change.
  static Memory checked() { return Memory(std::unique_ptr<Blocks>(new Blocks)); }

  bool is_checked() const { return blocks_ != nullptr; }
  bool has_failed() const { return failed_; }

  template <class T>
  static T load(Address address) {
    T value;
    std::memcpy(&value, pointer_to(address), sizeof value);
    return value;
  }
  template <class T = Address>
  T read(Address address) {
    return blocks_ ? static_cast<T>(read_checked(address, sizeof(T))) : load<T>(address);
  }
  [[gnu::cold]] std::string bytes(Address address, size_t count);
  // Returns a C string, cut to a length that no name reaches.
  [[gnu::cold]] std::string c_string(Address address);
  bool has_bytes(Address address, const char* expected, size_t count) {
    if (blocks_) return bytes(address, count) == std::string_view(expected, count);
    return std::memcmp(pointer_to(address), expected, count) == 0;
  }
  bool has_c_string(Address address, const char* expected) {
    if (blocks_) return c_string(address) == expected;
    return std::strcmp(pointer_to(address), expected) == 0;
  }

 private:
  // A block is aligned, so it lies within one page.
  static constexpr size_t block_bytes = 512;
  struct Block {
    Address address = 1;  // No block has this one.
    std::array<char, block_bytes> bytes;
  };
  using Blocks = std::array<Block, 64>;

  explicit Memory(std::unique_ptr<Blocks> blocks) : blocks_(std::move(blocks)) {}
  static const char* pointer_to(Address address) {
    return reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  [[gnu::cold]] uint64_t read_checked(Address address, size_t count);
  void copy(Address address, char* to, size_t count);

  std::unique_ptr<Blocks> blocks_;
  bool failed_ = false;
};

// The words that a cached answer was worked out from. Python reuses the addresses of what it frees,
// so the answer stands only while they are unchanged. They are compared in the order of reading, up
// to the first difference, so an object is touched only once a live one is seen to point to it.
class Evidence {
 public:
  // Reads a word, and notes the bits of it that `mask` selects.
  uint64_t read(Memory& memory, Address address, uint64_t mask = UINT64_MAX) {
    const uint64_t value = memory.read<uint64_t>(address) & mask;
    words_.push_back(memory.has_failed() ? never_holds() : Word{address, mask, value});
    return value;
  }

  bool holds(Memory& memory) const {
    if (memory.is_checked()) return holds_by([&](Address at) { return memory.read(at); });
    return holds_by([](Address at) { return Memory::load<uint64_t>(at); });
  }

  // Does the same for objects that another thread may be freeing. It has the kernel gather the
  // words, which takes one system call for a hundred of them.
  bool holds_safely() const;

  void add(const Evidence& more) {
    words_.insert(words_.end(), more.words_.begin(), more.words_.end());
  }

 private:
  struct Word {
    Address address;
    uint64_t mask, value;
  };

  // It stands in for an address that may not be mapped, which must never be loaded from.
  static Word never_holds() {
    static constexpr uint64_t zero = 0;
    return {reinterpret_cast<Address>(&zero), UINT64_MAX, 1};
  }

  template <class Read>
  bool holds_by(Read read) const {
    for (const Word& word : words_) {
      if ((read(word.address) & word.mask) != word.value) return false;
    }
    return true;
  }

  std::vector<Word> words_;
};

}  // namespace gpufl::python
