// Turns rows into the payload of a chunk (docs/format.md). What rows repeat, such as a kernel's
// name and launch shape, is stored once as a template. What differs is stored in narrow columns.
#pragma once

#include <string>
#include <string_view>

#include "format/rows.h"

namespace gpufl {

// A template's number must fit two bytes.
inline constexpr size_t max_packed_rows = 1 << 16;

// Whole rows of one table, as they lie in memory.
struct RowSpan {
  Table table;
  std::string_view bytes;
  size_t row_bytes;

  size_t count() const { return bytes.size() / row_bytes; }
  RowSpan first(size_t rows) const { return {table, bytes.substr(0, rows * row_bytes), row_bytes}; }
  RowSpan after(size_t rows) const { return {table, bytes.substr(rows * row_bytes), row_bytes}; }
};

struct Payload {
  std::string bytes;
  size_t rows = 0;
};

// Packs as many of the first rows as fit in `room` bytes, which may be none. A table with no packed
// columns keeps its rows as they are.
Payload pack(const RowSpan& rows, uint64_t room);

}  // namespace gpufl
