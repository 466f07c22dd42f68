#include "format/packing.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

namespace gpufl {
namespace {

template <class Number>
void add_number(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Narrow>
void add_narrowed(std::string& out, const std::vector<uint64_t>& values, uint64_t base) {
  add_number(out, uint8_t{sizeof(Narrow)});
  size_t at = out.size();
  out.resize(at + values.size() * sizeof(Narrow));
  for (const uint64_t value : values) {
    const auto narrow = static_cast<Narrow>(value - base);
    std::memcpy(&out[at], &narrow, sizeof narrow);
    at += sizeof narrow;
  }
}

// Appends the column's least value, and then each value's distance from it in the narrowest width.
void add_column(std::string& out, const std::vector<uint64_t>& values, bool may_be_empty) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  const uint64_t spread = *most - *least;
  add_number(out, *least);
  if (spread == 0 && may_be_empty) return add_number(out, uint8_t{0});
  if (spread <= UINT8_MAX) return add_narrowed<uint8_t>(out, values, *least);
  if (spread <= UINT16_MAX) return add_narrowed<uint16_t>(out, values, *least);
  if (spread <= UINT32_MAX) return add_narrowed<uint32_t>(out, values, *least);
  add_narrowed<uint64_t>(out, values, *least);
}

uint64_t read(const char* row, const PackedColumn& column) {
  uint32_t narrow = 0;
  uint64_t wide = 0;
  if (column.bytes == sizeof narrow) {
    std::memcpy(&narrow, row + column.offset, sizeof narrow);
    return narrow;
  }
  std::memcpy(&wide, row + column.offset, sizeof wide);
  return wide;
}

// Appends the distinct rows with their packed fields zeroed, and returns each row's template index.
std::vector<uint64_t> add_templates(std::string& out, const RowSpan& rows,
                                    const std::vector<PackedColumn>& columns) {
  std::string blanked(rows.bytes);
  std::unordered_map<std::string_view, uint64_t> known;
  std::vector<uint64_t> numbers(rows.count());
  std::string templates;
  std::string_view previous;
  for (size_t index = 0; index < numbers.size(); ++index) {
    char* row = &blanked[index * rows.row_bytes];
    for (const auto& column : columns) std::memset(row + column.offset, 0, column.bytes);
    const std::string_view rest(row, rows.row_bytes);
    if (rest == previous) {
      numbers[index] = numbers[index - 1];
      continue;
    }
    const auto [found, is_new] = known.try_emplace(rest, known.size());
    if (is_new) templates.append(rest);
    numbers[index] = found->second;
    previous = rest;
  }
  add_number(out, static_cast<uint32_t>(known.size()));
  out.append(templates);
  return numbers;
}

std::string pack_all(const RowSpan& rows) {
  const auto& columns = packed_columns(rows.table);
  if (columns.empty() || rows.bytes.empty()) return std::string(rows.bytes);
  std::string out;
  add_number(out, static_cast<uint32_t>(rows.count()));
  std::vector<uint64_t> values = add_templates(out, rows, columns);
  // The index takes at least a byte a row, so that a small file cannot claim countless rows.
  add_column(out, values, /*may_be_empty=*/false);
  for (const auto& column : columns) {
    for (size_t index = 0; index < values.size(); ++index) {
      const char* row = &rows.bytes[index * rows.row_bytes];
      values[index] = read(row, column) - (column.from_first ? read(row, columns.front()) : 0);
    }
    add_column(out, values, /*may_be_empty=*/true);
  }
  return out;
}

}  // namespace

Payload pack(const RowSpan& rows, uint64_t room) {
  size_t too_many = std::min(rows.count(), max_packed_rows);
  Payload best{pack_all(rows.first(too_many)), too_many};
  if (best.bytes.size() <= room) return best;
  // More rows never take less room, so a binary search finds the most that fit.
  for (best = {}; best.rows + 1 < too_many;) {
    const size_t count = (best.rows + too_many) / 2;
    std::string bytes = pack_all(rows.first(count));
    if (bytes.size() <= room) {
      best = {std::move(bytes), count};
    } else {
      too_many = count;
    }
  }
  return best;
}

}  // namespace gpufl
