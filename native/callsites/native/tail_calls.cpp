#include "callsites/native/tail_calls.h"

#include <array>

namespace gpufl {
namespace {

// The search gives up after reading this much code.
constexpr size_t max_code_bytes = 1 << 18;

// Returns a T of zeros unless the object has one at that address.
template <class T>
[[gnu::no_sanitize("address", "thread")]] T read(const MappedObject& object, uintptr_t address) {
  T value{};
  for (const AddressRange& range : object.readable) {
    if (range.size < sizeof value || address - range.first > range.size - sizeof value) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  }
  return value;
}

struct Branch {
  uintptr_t end = 0, target = 0;
};

#if defined(__x86_64__)
constexpr uintptr_t instruction_unit = 1, return_address_bytes = 8;
constexpr std::array<uintptr_t, 2> call_sizes{5, 6};

// Decodes the jump at an address, or the call if `is_call`. The target is 0 for other bytes.
Branch branch_at(const MappedObject& object, uintptr_t at, bool is_call) {
  const auto first = read<uint8_t>(object, at), second = read<uint8_t>(object, at + 1);
  const auto relative = [&](uintptr_t end, auto distance) {
    distance = read<decltype(distance)>(object, end - sizeof distance);
    return Branch{end, end + static_cast<uintptr_t>(distance)};
  };
  if (first == (is_call ? 0xE8 : 0xE9)) return relative(at + 5, int32_t{});
  if (first == 0xFF && second == (is_call ? 0x15 : 0x25)) {  // It goes through the import table.
    return {at + 6, read<uintptr_t>(object, relative(at + 6, int32_t{}).target)};
  }
  if (is_call) return {};
  if (first == 0x0F && second >> 4 == 8) return relative(at + 6, int32_t{});
  if (first == 0xEB || first >> 4 == 7) return relative(at + 2, int8_t{});
  return {};
}

// Follows an entry of the procedure linkage table, which may begin with `endbr64` and `bnd`.
uintptr_t past_linkage_table(const MappedObject& object, uintptr_t target) {
  uintptr_t at = target;
  if (read<uint32_t>(object, at) == 0xFA1E0FF3) at += 4;
  if (read<uint8_t>(object, at) == 0xF2) ++at;
  return read<uint16_t>(object, at) == 0x25FF ? branch_at(object, at, false).target : target;
}
#else
constexpr uintptr_t instruction_unit = 4, return_address_bytes = 0;
constexpr std::array<uintptr_t, 1> call_sizes{4};

uintptr_t sign_extended(uintptr_t value, int bits) {
  const uintptr_t sign = uintptr_t{1} << (bits - 1);
  return ((value & (2 * sign - 1)) ^ sign) - sign;
}

// Decodes `b`, or `bl` if `is_call`.
Branch branch_at(const MappedObject& object, uintptr_t at, bool is_call) {
  const auto word = read<uint32_t>(object, at);
  if (word >> 26 != (is_call ? 0x25 : 0x05)) return {};
  return {at + 4, at + 4 * sign_extended(word, 26)};
}

// An entry of the procedure linkage table begins with `adrp x16` and `ldr x17`, perhaps after
// `bti`.
uintptr_t past_linkage_table(const MappedObject& object, uintptr_t target) {
  const uintptr_t at = read<uint32_t>(object, target) == 0xD503245F ? target + 4 : target;
  const auto page = read<uint32_t>(object, at), load = read<uint32_t>(object, at + 4);
  if ((page & 0x9F00001F) != 0x90000010 || (load & 0xFFC003FF) != 0xF9400211) return target;
  const uintptr_t pages = sign_extended((page >> 5 & 0x7FFFF) << 2 | (page >> 29 & 3), 21);
  return read<uintptr_t>(object, ((at >> 12) + pages) * 4096 + uintptr_t{load >> 10 & 0xFFF} * 8);
}
#endif

// This holds on entry to a function and at a tail call, but not at a jump within a function that
// has a frame.
bool has_no_frame(const UnwindRule& rule) {
  return rule.cfa.base == UnwindRule::Base::sp && rule.cfa.offset == return_address_bytes;
}

class Search {
 public:
  Search(const MappedObject& caller, Function callee) : caller_(caller), callee_(callee) {}

  std::vector<TailCall> from(uintptr_t target) {
    enter(caller_, target);
    if (ways_ != 1 || bytes_read_ > max_code_bytes) return {};
    return {found_.rbegin(), found_.rend()};
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion)
  void enter(const MappedObject& from, uintptr_t target) {
    target = past_linkage_table(from, target);
    if (target == callee_.start) {
      ++ways_;
      found_ = way_;
      return;
    }
    if (way_.size() == max_tail_calls) return;
    const MappedObject& object =
        target - caller_.code.first < caller_.code.size ? caller_ : *callee_.object;
    if (object.is_ours || target - object.code.first >= object.code.size) return;
    const UnwindRule entry = object.rule_at(target);
    if (entry.function.first != target || !has_no_frame(entry)) return;
    bytes_read_ += entry.function.size;
    if (bytes_read_ > max_code_bytes) return;
    // Every byte is tried, since only a disassembler knows where instructions begin. Other bytes
    // all but never look like a jump from a place without a frame to a function's first byte.
    for (uintptr_t at = target; at - target < entry.function.size; at += instruction_unit) {
      const Branch jump = branch_at(object, at, false);
      if (jump.target == 0 || jump.target - target < entry.function.size) continue;
      if (jump.end - target > entry.function.size || !has_no_frame(object.rule_at(at))) continue;
      way_.push_back({&object, jump.end});
      enter(object, jump.target);
      way_.pop_back();
    }
  }

  const MappedObject& caller_;
  const Function callee_;
  std::vector<TailCall> way_, found_;
  size_t ways_ = 0, bytes_read_ = 0;
};

}  // namespace

std::vector<TailCall> tail_calls_between(const MappedObject& caller, uintptr_t pc,
                                         Function callee) {
  if (callee.start == 0 || caller.is_ours || !has_no_frame(callee.object->rule_at(callee.start))) {
    return {};
  }
  for (const uintptr_t bytes : call_sizes) {
    const Branch call = branch_at(caller, pc - bytes, true);
    if (call.end == pc) return Search(caller, callee).from(call.target);
  }
  return {};
}

}  // namespace gpufl
