#include "format/cubin_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "format/append_file.h"
#include "format/chunk.h"
#include "host/clock.h"
#include "host/failure.h"

namespace gpufl {

CubinFile::CubinFile(const std::string& folder, uint32_t cupti_crc, std::string_view image)
    : folder_(folder),
      path_(folder + "/" + hex(cupti_crc, 8) + "-" + hex(crc32(image.data(), image.size()), 8) +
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
