#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>

namespace gpufl {

// The launcher's switch: a file that grows by a byte at each change, so that its size is odd while
// the window is open. Reading a size takes no descriptor, and is never half done. Not thread-safe.
class WindowSwitch {
 public:
  explicit WindowSwitch(std::string path) : path_(std::move(path)) {}

  // Returns whether the position has changed. If the launcher has gone, it stays as it is.
  bool refresh() {
    struct stat file{};
    if (stat(path_.c_str(), &file) != 0) return false;
    return std::exchange(position_, file.st_size) != file.st_size;
  }

  int64_t position() const { return position_; }
  bool open() const { return position_ % 2 == 1; }

 private:
  const std::string path_;
  int64_t position_ = 0;
};

}  // namespace gpufl
