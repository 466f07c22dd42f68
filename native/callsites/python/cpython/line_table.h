// Decodes a code object's co_linetable. CPython describes the two formats in its
// Objects/lnotab_notes.txt (3.10) and Objects/locations.md (from 3.11).
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace gpufl::python {

// The instructions from the end of the last run up to `end` belong to one line, or to line 0 if the
// compiler made them up. Instructions are counted in units of two bytes.
struct LineRun {
  uint32_t end, line;
};

std::vector<LineRun> decode_line_table(int minor, std::string_view table, uint32_t first_line);

}  // namespace gpufl::python
