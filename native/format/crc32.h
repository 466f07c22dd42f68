#pragma once

#include <cstddef>
#include <cstdint>

namespace gpufl {

// Computes zlib's CRC-32. Linking zlib would load it into every host, and is slower.
uint32_t crc32(const char* data, size_t size);

}  // namespace gpufl
