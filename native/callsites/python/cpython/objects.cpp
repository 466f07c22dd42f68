#include "callsites/python/cpython/objects.h"

#include <algorithm>

#include "callsites/tree/call_tree.h"

namespace gpufl::python {
namespace {

constexpr uint64_t managed_dict_flag = 1 << 4, string_flag = 1 << 28, dict_flag = 1 << 29;
constexpr size_t max_dict_items = 1 << 16;

bool has_flag(Memory& memory, Address object, uint64_t flag) {
  return memory.read(memory.read(object + offset::type) + offset::type_flags) & flag;
}

// The array of entries in a PyDictKeysObject, which follows its hash table.
struct Entries {
  Address first;
  size_t count;
  bool have_hashes;
};

Entries entries_of(const Layout& layout, Memory& memory, Address keys, Evidence& evidence) {
  if (layout.minor == 10) {
    const uint64_t size = evidence.read(memory, keys + 8);
    const uint64_t index_bytes = size <= 0xFF ? 1 : size <= 0xFFFF ? 2 : 4;
    return {keys + 40 + size * index_bytes, memory.read(keys + 32), true};
  }
  // The three bytes are dk_log2_size, dk_log2_index_bytes and dk_kind.
  const uint64_t form = evidence.read(memory, keys + 8, 0xFFFFFF);
  return {keys + 32 + (uint64_t{1} << (form >> 8 & 63)), memory.read(keys + 24), form >> 16 == 0};
}

}  // namespace

std::string Characters::utf8() const {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += width) {
    uint32_t code = 0;
    std::memcpy(&code, &bytes[at], width);
    const bool is_escaped_byte = code >= 0xDC80 && code <= 0xDCFF;
    const int more = code < 0x80 || is_escaped_byte ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>((more == 0 ? 0 : 0xFF80U >> more) | code >> (6 * more));
    for (int left = more - 1; left >= 0; --left) {
      text += static_cast<char>(0x80 | (code >> (6 * left) & 0x3F));
    }
  }
  return text;
}

Characters characters_of(const Layout& layout, Memory& memory, Address string, Evidence& evidence) {
  constexpr uint64_t width_bits = 7 << 2, compact = 1 << 5, ascii = 1 << 6;
  if (!has_flag(memory, string, string_flag)) return {};
  const size_t length = evidence.read(memory, string + offset::size);
  const uint64_t state =
      evidence.read(memory, string + offset::string_state, width_bits | compact | ascii);
  const size_t width = (state & width_bits) >> 2;
  if (width != 1 && width != 2 && width != 4) return {};
  Address address = string + layout.other_text;
  if (!(state & compact)) {
    address = evidence.read(memory, address);
  } else if (state & ascii) {
    address = string + layout.ascii_text;
  }
  const size_t count = std::min(length, CallTree::max_text_bytes);
  return {address, width, memory.bytes(address, count * width)};
}

std::string text_of(const Layout& layout, Memory& memory, Address string) {
  Evidence unused;
  return characters_of(layout, memory, string, unused).utf8();
}

std::vector<DictSlots> slots_of(const Layout& layout, Memory& memory, Address dict,
                                Evidence& evidence) {
  if (!dict || !has_flag(memory, dict, dict_flag)) return {};
  const Address keys = evidence.read(memory, dict + offset::dict_keys);
  // The instances of a class can share their keys, and each then has its values apart.
  const Address values = evidence.read(memory, dict + offset::dict_values);
  const Entries entries = entries_of(layout, memory, keys, evidence);
  constexpr size_t word = sizeof(Address);
  std::vector<DictSlots> slots;
  for (size_t at = 0; at < std::min(entries.count, max_dict_items); ++at) {
    const Address key = entries.first + (entries.have_hashes ? at * 3 + 1 : at * 2) * word;
    slots.push_back({key, values ? values + layout.split_values + at * word : key + word});
  }
  return slots;
}

Address item_of(const Layout& layout, Memory& memory, Address dict, std::string_view key,
                Evidence& evidence) {
  for (const DictSlots& slots : slots_of(layout, memory, dict, evidence)) {
    const Address name = memory.read(slots.key);
    if (!name || memory.read(name + offset::size) != key.size()) continue;
    if (text_of(layout, memory, name) != key) continue;
    evidence.read(memory, evidence.read(memory, slots.key) + offset::hash);
    return evidence.read(memory, slots.value);
  }
  return 0;
}

Address dict_of(const Layout& layout, Memory& memory, Address object, Evidence& evidence) {
  if (layout.minor >= 11 && has_flag(memory, object, managed_dict_flag)) {
    // It lies before the object. In 3.12 an odd pointer there is to bare values instead.
    const Address dict = evidence.read(memory, object - 3 * sizeof(Address));
    return dict % 2 == 0 ? dict : 0;
  }
  const Address type = memory.read(object + offset::type);
  const auto place = memory.read<int64_t>(type + offset::type_dict_offset);
  return place > 0 ? evidence.read(memory, object + static_cast<Address>(place)) : 0;
}

}  // namespace gpufl::python
