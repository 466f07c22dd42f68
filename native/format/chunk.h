// The framing of a capture file: a preamble, and then chunks that each have a checksum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "format/crc32.h"
#include "format/rows.h"

namespace gpufl {

inline constexpr std::string_view file_preamble{"GPUFLCAP\2\0\0\0", 12};
inline constexpr size_t max_chunk_bytes = 4 << 20;

struct ChunkHead {
  uint32_t crc;  // It covers the rest of the head, and the payload.
  Table table;
  uint32_t bytes;
};

inline void add_chunk(std::string& out, Table table, std::string_view payload) {
  const size_t at = out.size();
  ChunkHead head{0, table, static_cast<uint32_t>(payload.size())};
  out.append(reinterpret_cast<const char*>(&head), sizeof head).append(payload);
  head.crc = crc32(&out[at + sizeof head.crc], out.size() - at - sizeof head.crc);
  std::memcpy(&out[at], &head, sizeof head);
}

inline std::string note_text(const char* kind, Json details) {
  return details.text("note", kind).str();
}

}  // namespace gpufl
