#include "callsites/python/cpython/line_table.h"

namespace gpufl::python {
namespace {

struct Entry {
  uint32_t instructions;
  int32_t line_change;
  bool has_line;
};

// A program can give a code object any bytes as its table, so reading past the end yields zeros.
uint8_t take_byte(std::string_view& table) {
  if (table.empty()) return 0;
  const auto byte = static_cast<uint8_t>(table.front());
  table.remove_prefix(1);
  return byte;
}

Entry take_entry_of_3_10(std::string_view& table) {
  const uint32_t bytes = take_byte(table);
  const auto change = static_cast<int8_t>(take_byte(table));
  const bool has_line = change != INT8_MIN;
  return {bytes / 2, has_line ? change : 0, has_line};
}

int32_t take_signed_varint(std::string_view& table) {
  uint32_t value = 0;
  for (int shift = 0; shift < 32; shift += 6) {
    const uint32_t byte = take_byte(table);
    value |= (byte & 63) << shift;
    if (!(byte & 64)) break;
  }
  const auto size = static_cast<int32_t>(value >> 1);
  return value & 1 ? -size : size;
}

Entry take_entry(std::string_view& table) {
  constexpr int one_line_form = 10, no_columns_form = 13, no_line_form = 15;
  const uint8_t first = take_byte(table);
  const int form = first >> 3 & 15;
  Entry entry{(first & 7U) + 1, 0, form != no_line_form};
  if (form >= no_columns_form && entry.has_line) entry.line_change = take_signed_varint(table);
  if (form >= one_line_form && form < no_columns_form) entry.line_change = form - one_line_form;
  // The columns follow. Only the first byte of an entry has its top bit set.
  while (!table.empty() && !(table.front() & 0x80)) table.remove_prefix(1);
  return entry;
}

}  // namespace

std::vector<LineRun> decode_line_table(int minor, std::string_view table, uint32_t first_line) {
  std::vector<LineRun> runs;
  uint32_t end = 0, line = first_line;
  while (!table.empty()) {
    const Entry entry = minor == 10 ? take_entry_of_3_10(table) : take_entry(table);
    end += entry.instructions;
    line += static_cast<uint32_t>(entry.line_change);
    const uint32_t shown = entry.has_line && line <= INT32_MAX ? line : 0;
    if (!runs.empty() && runs.back().line == shown) runs.pop_back();
    runs.push_back({end, shown});
  }
  return runs;
}

}  // namespace gpufl::python
