#include "format/cubin_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "format/append_file.h"
#include "format/crc32.h"
#include "host/clock.h"
#include "host/failure.h"

namespace gpufl {
namespace {

std::string hex(uint32_t value) {
  std::string digits;
  for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(value >> shift) & 15];
  return digits;
}

}  // namespace

CubinFile::CubinFile(const std::string& folder, uint32_t cupti_crc, std::string_view image)
    : folder_(folder),
      path_(folder + "/" + hex(cupti_crc) + "-" + hex(crc32(image.data(), image.size())) +
            ".cubin"),
      image_(image) {}

bool CubinFile::exists() const { return access(path_.c_str(), F_OK) == 0; }

void CubinFile::write() const {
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

}  // namespace gpufl
