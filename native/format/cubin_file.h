#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpufl {

// A cubin's file in the capture's cubins folder, which all the processes of a capture share.
class CubinFile {
 public:
  // CUPTI's checksum reads only 26 bytes, so the file's name also has a CRC of the whole cubin.
  CubinFile(const std::string& folder, uint32_t cupti_crc, std::string_view image);

  bool exists() const;
  // The file appears whole or not at all. Throws output_unwritable.
  void write() const;

 private:
  std::string folder_, path_;
  std::string_view image_;
};

}  // namespace gpufl
