#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gpufl {

// zlib's CRC-32, eight bytes a step. Linking zlib would add a library to every profiled process.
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

}  // namespace gpufl
