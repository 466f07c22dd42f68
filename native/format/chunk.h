// The framing of a capture file: a preamble, and then chunks that each have a checksum.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "format/rows.h"

namespace gpufl {

// Computes zlib's CRC-32, eight bytes a step. Linking zlib would load it into every host.
inline uint32_t crc32(const char* data, size_t size) {
  static constexpr auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> made{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) ? 0xEDB88320 : 0);
        table[byte] = crc;
      }
    }
    return made;
  }();

  uint32_t crc = ~0U;
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word = 0;
    std::memcpy(&word, data, 8);
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (size_t byte = 0; byte < 8; ++byte) crc ^= tables[7 - byte][(word >> (8 * byte)) & 255];
  }
  for (; size > 0; ++data, --size) {
    crc = (crc >> 8) ^ tables[0][(crc ^ static_cast<unsigned char>(*data)) & 255];
  }
  return ~crc;
}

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
