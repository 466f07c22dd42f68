// The formats are those of the Linux Standard Base ("Exception Frames") and of DWARF 5, 6.4.
#include "callsites/native/unwind_rule.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

namespace gpufl {
namespace {

using Base = UnwindRule::Base;
using Place = UnwindRule::Place;

#if defined(__x86_64__)
constexpr uint64_t sp_register = 7, fp_register = 6;
#else
constexpr uint64_t sp_register = 31, fp_register = 29;
#endif

// Reads a range of memory in order. Past its end it gives zeros, and is marked as failed. An
// exception would not do, since throwing one can take the loader's lock.
class Cursor {
 public:
  Cursor(uintptr_t at, const std::vector<AddressRange>& readable) : at_(at), end_(at) {
    for (const AddressRange& range : readable) {
      if (at - range.first < range.size) end_ = range.first + range.size;
    }
  }

  uintptr_t at() const { return at_; }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::string_view rest() const { return {reinterpret_cast<const char*>(at_), end_ - at_}; }
  bool has_more() const { return at_ < end_; }
  bool failed() const { return failed_; }
  void fail() {
    failed_ = true;
    at_ = end_;
  }

  // Skips that many bytes, and returns a cursor for them alone.
  Cursor take(uint64_t bytes) {
    if (bytes > end_ - at_) fail();
    Cursor part = *this;
    if (!failed_) part.end_ = at_ += bytes;
    return part;
  }

  template <class T>
  T fixed() {
    T value{};
    const Cursor part = take(sizeof value);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!failed_) std::memcpy(&value, reinterpret_cast<const void*>(part.at_), sizeof value);
    return value;
  }

  uint8_t byte() { return fixed<uint8_t>(); }
  uint64_t unsigned_leb() { return leb(false); }
  uint64_t signed_leb() { return leb(true); }

  // Reads a number in one of the DW_EH_PE encodings, without adding what it is relative to.
  uint64_t encoded(uint8_t encoding) {
    switch (encoding & 7) {
      case 0:
      case 4:
        return fixed<uint64_t>();
      case 1:
        return leb(encoding & 8);
      case 3:
        return encoding & 8 ? static_cast<uint64_t>(fixed<int32_t>()) : fixed<uint32_t>();
      default:
        fail();
        return 0;
    }
  }

 private:
  uint64_t leb(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const uint8_t part = byte();
      value |= uint64_t{part & 0x7FU} << shift;
      if (part & 0x80) continue;
      return is_signed && (part & 0x40) ? value | ~uint64_t{0x7F} << shift : value;
    }
    fail();
    return 0;
  }

  uintptr_t at_, end_;
  bool failed_ = false;
};

// What several functions' entries have in common: a CIE.
struct Common {
  uint64_t code_unit = 1, data_unit = 1, pc_register = 0;
  uint8_t address_encoding = 0;
  bool has_extras = false, is_signal_frame = false;
};

Common read_common(Cursor& entry) {
  Common common;
  entry.take(4);
  const uint8_t version = entry.byte();
  std::string letters;
  while (const char letter = entry.fixed<char>()) letters += letter;
  common.code_unit = entry.unsigned_leb();
  common.data_unit = entry.signed_leb();
  common.pc_register = version == 1 ? entry.byte() : entry.unsigned_leb();
  common.has_extras = !letters.empty();
  if (version > 3 || (common.has_extras && letters[0] != 'z')) entry.fail();
  Cursor extras = entry.take(common.has_extras ? entry.unsigned_leb() : 0);
  for (const char letter : letters) {
    if (letter == 'R') common.address_encoding = extras.byte();
    if (letter == 'P') extras.encoded(extras.byte());
    if (letter == 'L') extras.byte();
    if (letter == 'S') common.is_signal_frame = true;
  }
  if (extras.failed()) entry.fail();
  return common;
}

Base base_of(uint64_t number) {
  if (number == sp_register) return Base::sp;
  return number == fp_register ? Base::fp : Base::unknown;
}

// Offsets are computed without a sign, so that a damaged table cannot cause an overflow.
Place place_at(Base base, uint64_t offset) {
  const auto narrow = static_cast<int32_t>(offset);
  return static_cast<uint64_t>(narrow) == offset ? Place{base, narrow} : Place{};
}

// Understands a register plus an offset, which must be followed by a load if `loads` is set.
Place read_expression(Cursor& program, bool loads) {
  constexpr uint64_t first_register = 0x70, load = 0x06;
  Cursor expression = program.take(program.unsigned_leb());
  const Base base = base_of(expression.byte() - first_register);
  const Place place = place_at(base, expression.signed_leb());
  if (loads && expression.byte() != load) return {};
  return expression.failed() || expression.has_more() ? Place{} : place;
}

// Runs the instructions that describe a function's frame, up to one place in the function.
class Interpreter {
 public:
  Interpreter(const Common& common, uint64_t distance) : common_(common), distance_(distance) {}

  std::optional<UnwindRule> run(Cursor shared, Cursor own) {
    while (shared.has_more()) step(shared);
    initial_ = rule_;
    while (own.has_more() && reached_ <= distance_) step(own);
    if (shared.failed() || own.failed()) return std::nullopt;
    rule_.is_signal_frame = common_.is_signal_frame;
    return rule_;
  }

 private:
  void step(Cursor& program) {
    const uint8_t code = program.byte(), operand = code & 0x3F;
    if (code >> 6 == 1) return advance(operand);
    if (code >> 6 == 2) return save(operand, program.unsigned_leb());
    if (code >> 6 == 3) return restore(operand);
    // Each of these instructions begins with the number of a register.
    constexpr std::array with_register{5, 6, 7, 8, 9, 0xC, 0xD, 0x10, 0x11, 0x12, 0x14, 0x15, 0x16};
    const bool has_register = std::binary_search(with_register.begin(), with_register.end(), code);
    const uint64_t number = has_register ? program.unsigned_leb() : 0;
    switch (code) {
      case 0x00:  // nop
      case 0x2D:
        return;  // negate_ra_state: the walk strips every address of its signature.
      case 0x02:
        return advance(program.byte());
      case 0x03:
        return advance(program.fixed<uint16_t>());
      case 0x04:
        return advance(program.fixed<uint32_t>());
      case 0x05:
        return save(number, program.unsigned_leb());  // offset_extended
      case 0x11:
        return save(number, program.signed_leb());  // offset_extended_sf
      case 0x06:
        return restore(number);  // restore_extended
      case 0x07:
        return set(number, {});  // undefined
      case 0x08:
        return set(number, {Base::unchanged});  // same_value
      case 0x09:                                // register
      case 0x14:                                // val_offset
      case 0x15:
        program.unsigned_leb();
        return set(number, {});
      case 0x10:
        return set(number, read_expression(program, false));
      case 0x16:
        read_expression(program, false);
        return set(number, {});  // val_expression
      case 0x0A:
        return remembered_.push_back(rule_);
      case 0x0B:  // restore_state
        if (remembered_.empty()) return program.fail();
        rule_ = remembered_.back();
        return remembered_.pop_back();
      case 0x0C:
        return set_cfa(place_at(base_of(number), program.unsigned_leb()));
      case 0x12:
        return set_cfa(place_at(base_of(number), program.signed_leb() * common_.data_unit));
      case 0x0D:
        return set_cfa({rule_.cfa_is_stored ? Base::unknown : base_of(number), rule_.cfa.offset});
      case 0x0E:
        rule_.cfa = place_at(rule_.cfa.base, program.unsigned_leb());
        return;
      case 0x13:
        rule_.cfa = place_at(rule_.cfa.base, program.signed_leb() * common_.data_unit);
        return;
      case 0x0F:
        return set_cfa(read_expression(program, true), true);
      case 0x2E:
        program.unsigned_leb();
        return;  // GNU_args_size
      default:
        return program.fail();
    }
  }

  void advance(uint64_t units) { reached_ += units * common_.code_unit; }
  void save(uint64_t number, uint64_t units) {
    set(number, place_at(Base::cfa, units * common_.data_unit));
  }
  void restore(uint64_t number) {
    set(number, number == fp_register ? initial_.saved_fp : initial_.saved_pc);
  }
  void set(uint64_t number, Place place) {
    if (number == fp_register) rule_.saved_fp = place;
    if (number == common_.pc_register) rule_.saved_pc = place;
  }
  void set_cfa(Place place, bool is_stored = false) {
    rule_.cfa = place;
    rule_.cfa_is_stored = is_stored;
  }

  const Common common_;
  const uint64_t distance_;
  uint64_t reached_ = 0;
  UnwindRule rule_, initial_;
  std::vector<UnwindRule> remembered_;
};

// Returns the address of the entry of the last function that starts at or before the instruction.
std::optional<uintptr_t> search_index(uintptr_t instruction, Cursor index) {
  constexpr uint8_t four_bytes_from_index = 0x3B;
  struct Row {
    int32_t function, entry;
  };
  const uintptr_t origin = index.at();
  const uint8_t version = index.byte(), start_encoding = index.byte();
  const uint8_t count_encoding = index.byte(), row_encoding = index.byte();
  if (version != 1 || row_encoding != four_bytes_from_index) return std::nullopt;
  index.encoded(start_encoding);
  std::optional<uintptr_t> found;
  for (uint64_t low = 0, high = index.encoded(count_encoding); low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    Cursor rows = index;
    rows.take(middle * sizeof(Row));
    const Row row = rows.fixed<Row>();
    if (rows.failed()) return std::nullopt;
    if (origin + static_cast<uintptr_t>(row.function) <= instruction) {
      found = origin + static_cast<uintptr_t>(row.entry);
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

}  // namespace

std::optional<UnwindRule> find_unwind_rule(uintptr_t instruction, uintptr_t index,
                                           const std::vector<AddressRange>& readable) {
  constexpr uint8_t from_here = 0x10;
  const auto entry_at = [&](uintptr_t address) {
    Cursor cursor(address, readable);
    return cursor.take(cursor.fixed<uint32_t>());
  };
  const std::optional<uintptr_t> found = search_index(instruction, {index, readable});
  if (!found) return std::nullopt;
  Cursor own = entry_at(*found);
  const std::string_view entry = own.rest();
  const uintptr_t link = own.at();
  Cursor shared = entry_at(link - own.fixed<uint32_t>());
  const Common common = read_common(shared);
  const int relation = common.address_encoding & 0xF0;
  if (relation != 0 && relation != from_here) return std::nullopt;
  const uintptr_t origin = relation == from_here ? own.at() : 0;
  const uintptr_t start = origin + own.encoded(common.address_encoding);
  const AddressRange function{start, own.encoded(common.address_encoding)};
  if (instruction - start >= function.size) return std::nullopt;
  if (common.has_extras) own.take(own.unsigned_leb());
  std::optional<UnwindRule> rule = Interpreter(common, instruction - start).run(shared, own);
  if (!rule) return std::nullopt;
  rule->function = function;
  rule->table_entry = entry;
  return rule;
}

}  // namespace gpufl
