#include "format/append_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "host/failure.h"

namespace gpufl {
namespace {

// Descriptors 0 to 2 are avoided: if the host has closed one, its prints would land in the capture.
int open_for_append(const std::string& path, int flags) {
  const int opened = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0600);
  if (opened < 0 || opened > STDERR_FILENO) return opened;
  const int moved = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(opened);
  return moved;
}

}  // namespace

std::string absolute_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> absolute(realpath(path.c_str(), nullptr),
                                                             std::free);
  return absolute ? absolute.get() : path;
}

AppendFile::AppendFile(const std::string& path)
    : path_(path), descriptor_(open_for_append(path, O_CREAT | O_EXCL)) {
  if (descriptor_ < 0 || fstat(descriptor_, &identity_) != 0) fail();
  path_ = absolute_path(path);
}

AppendFile::~AppendFile() {
  if (descriptor_is_ours()) close(descriptor_);
}

void AppendFile::append(std::string_view bytes) {
  // A host may close every descriptor, and then open a file of its own under our number.
  if (!descriptor_is_ours()) descriptor_ = open_for_append(path_, 0);
  if (descriptor_ < 0) fail();
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (written <= 0) fail();
    bytes.remove_prefix(static_cast<size_t>(written));
  }
}

bool AppendFile::descriptor_is_ours() const {
  struct stat now{};
  return fstat(descriptor_, &now) == 0 && now.st_dev == identity_.st_dev &&
         now.st_ino == identity_.st_ino;
}

void AppendFile::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw Failure(reason::output_unwritable,
                "Cannot write " + path_ + ": " + cause +
                    ". Choose an output directory that is writable and has free space.");
}

}  // namespace gpufl
