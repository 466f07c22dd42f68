#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "format/append_file.h"
#include "format/chunk.h"
#include "host/clock.h"
#include "host/failure.h"

namespace gpufl {

// A cubin's file in the capture's cubins folder, which all the processes of a capture share.
class CubinFile {
 public:
  // CUPTI's checksum reads only 26 bytes, so the file's name also has a CRC of the whole cubin.
  CubinFile(const std::string& folder, uint32_t cupti_crc, std::string_view image)
      : folder_(folder),
        path_(folder + "/" + hex(cupti_crc, 8) + "-" + hex(crc32(image.data(), image.size()), 8) +
              ".cubin"),
        image_(image) {}

  bool exists() const { return access(path_.c_str(), F_OK) == 0; }

  // The file appears whole or not at all. Throws output_unwritable.
  void write() const {
    mkdir(folder_.c_str(), 0700);
    const std::string draft = path_ + "." + std::to_string(getpid()) + "-" +
                              std::to_string(ClockAnchor().realtime_ns) + ".gpufl-draft";
    const auto failure = attempt([&] {
      AppendFile(draft).append(image_);
      if (std::rename(draft.c_str(), path_.c_str()) != 0) {
        throw Failure(reason::output_unwritable, "Cannot create " + path_ + ".");
      }
    });
    if (!failure) return;
    unlink(draft.c_str());
    throw Failure(*failure);
  }

 private:
  std::string folder_, path_;
  std::string_view image_;
};

}  // namespace gpufl
