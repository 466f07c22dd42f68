#include "format/crc32.h"

#include <array>
#include <cstring>

#ifdef __x86_64__
#include <wmmintrin.h>
#endif

namespace gpufl {
namespace {

// Takes eight bytes a step.
uint32_t add_by_tables(uint32_t crc, const char* data, size_t size) {
  static constexpr auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> made{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t rest = byte;
      for (auto& table : made) {
        for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) ? 0xEDB88320 : 0);
        table[byte] = rest;
      }
    }
    return made;
  }();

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
  return crc;
}

#ifdef __x86_64__
constexpr size_t block_bytes = 64;

// A kernel's first launch waits for the CRCs of its module, which can have megabytes of code. So
// this folds each block into the next by carry-less multiplication, which keeps the remainder, and
// leaves only the last block to the tables. `size` is a multiple of the block's.
__attribute__((target("pclmul"))) uint32_t add_by_folding(uint32_t crc, const char* data,
                                                          size_t size) {
  // These are x^(512-32) and x^(512+32) modulo the polynomial, in reflected form.
  const __m128i powers = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);
  __m128i lanes[block_bytes / sizeof(__m128i)];
  std::memcpy(lanes, data, block_bytes);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(crc));
  for (size_t at = block_bytes; at < size;) {
#pragma GCC unroll 4
    for (__m128i& lane : lanes) {
      lane = _mm_clmulepi64_si128(lane, powers, 0x00) ^ _mm_clmulepi64_si128(lane, powers, 0x11) ^
             _mm_loadu_si128(reinterpret_cast<const __m128i*>(data + at));
      at += sizeof lane;
    }
  }
  return add_by_tables(0, reinterpret_cast<const char*>(lanes), block_bytes);
}
#endif

}  // namespace

uint32_t crc32(const char* data, size_t size) {
  uint32_t crc = ~0U;
  size_t folded = 0;
#ifdef __x86_64__
  if (size >= block_bytes && __builtin_cpu_supports("pclmul")) {
    folded = size - size % block_bytes;
    crc = add_by_folding(crc, data, folded);
  }
#endif
  return ~add_by_tables(crc, data + folded, size - folded);
}

}  // namespace gpufl
