#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "format/append_file.h"
#include "format/chunk.h"
#include "format/zstd.h"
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

  bool exists() const {
    return access(path_.c_str(), F_OK) == 0 || access((path_ + suffix).c_str(), F_OK) == 0;
  }

  // Small cubins, as most of a program's own are, stay plain so that any tool opens them.
  void compress_if_large(const Zstd& zstd) {
    if (image_.size() >= least_compressed_bytes) frame_ = zstd.compress(image_);
  }

  std::string_view content() const { return frame_ ? *frame_ : image_; }

  // The file appears whole or not at all. Throws output_unwritable.
  void write() const {
    mkdir(folder_.c_str(), 0700);
    const std::string path = frame_ ? path_ + suffix : path_;
    const std::string draft = path + "." + std::to_string(getpid()) + "-" +
                              std::to_string(ClockAnchor().realtime_ns) + ".gpufl-draft";
    const auto failure = attempt([&] {
      AppendFile(draft).append(content());
      if (std::rename(draft.c_str(), path.c_str()) != 0) {
        throw Failure(reason::output_unwritable, "Cannot create " + path + ".");
      }
    });
    if (!failure) return;
    unlink(draft.c_str());
    throw Failure(*failure);
  }

 private:
  static constexpr size_t least_compressed_bytes = 256 << 10;
  static constexpr const char* suffix = ".zst";

  std::string folder_, path_;
  std::string_view image_;
  std::optional<std::string> frame_;
};

}  // namespace gpufl
