#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <string>

namespace gpufl {

// Copies the process's own memory through the kernel, so that an address which another library has
// freed or protected cannot crash us. Returns whether all of it could be read.
inline bool read_own_memory(const void* address, void* copy, size_t bytes) {
  const iovec to{copy, bytes}, from{const_cast<void*>(address), bytes};
  return syscall(SYS_process_vm_readv, getpid(), &to, 1, &from, 1, 0) == static_cast<long>(bytes);
}

// Does the same for many small pieces, of `bytes` in all. The kernel looks up the pages of each
// piece on the other process's side of such a call, so the pieces are on the side that writes.
inline bool gather_own_memory(const iovec* pieces, size_t count, void* copy, size_t bytes) {
  const iovec to{copy, bytes};
  return syscall(SYS_process_vm_writev, getpid(), pieces, count, &to, 1, 0) ==
         static_cast<long>(bytes);
}

// Returns such a copy, with zeros for the bytes that could not be read.
inline std::string copy_of_memory(const void* address, size_t bytes) {
  std::string copy(bytes, 0);
  read_own_memory(address, copy.data(), bytes);
  return copy;
}

}  // namespace gpufl
