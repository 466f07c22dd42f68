// A bad disk under the capture files, for LD_PRELOAD.
//
//   FAKE_STALL=path    writes wait while that file exists
//   FAKE_DISK_BYTES=n  the disk is full after that many
#include <sys/syscall.h>

#include <cerrno>
#include <cstring>

#include "fake.h"

namespace {

std::atomic<long> written{0};

bool is_capture_file(int descriptor) {
  char link[32], path[4096] = {};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".gpufl");
}

}  // namespace

extern "C" ssize_t write(int descriptor, const void* data, size_t size) {
  if (is_capture_file(descriptor)) {
    for (const char* stall = getenv("FAKE_STALL"); stall && access(stall, F_OK) == 0;) usleep(5000);
    size = std::min<size_t>(size, fake::setting("FAKE_DISK_BYTES", INT64_MAX) - written);
    if (size == 0) return errno = ENOSPC, -1;
    written += size;
  }
  return syscall(SYS_write, descriptor, data, size);
}
