#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

namespace gpufl {

// Resolves a path that exists, so that it stays valid if the host changes its working directory.
std::string absolute_path(const std::string& path);

// A new file that only its owner can read, and that is only appended to. Throws output_unwritable.
class AppendFile {
 public:
  explicit AppendFile(const std::string& path);
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  void append(std::string_view bytes);
  const std::string& path() const { return path_; }

 private:
  bool descriptor_is_ours() const;
  [[noreturn]] void fail() const;

  std::string path_;
  int descriptor_;
  struct stat identity_{};
};

}  // namespace gpufl
