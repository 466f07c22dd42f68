#pragma once

#include <link.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace gpufl {

// The code in which a thread may hold a lock that a flush needs: the driver, CUPTI, the C and C++
// runtimes, and ourselves.
class LockHolders {
 public:
  // Not thread-safe.
  void find() {
    count_ = 0;
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* self) {
          if (is_one(info->dlpi_name)) static_cast<LockHolders*>(self)->add(*info);
          return 0;
        },
        this);
  }

  // Async-signal-safe.
  bool contain(uintptr_t address) const {
    for (size_t at = 0; at < count_; ++at) {
      if (address - ranges_[at].start < ranges_[at].bytes) return true;
    }
    return false;
  }

 private:
  struct Range {
    std::atomic<uintptr_t> start, bytes;
  };

  static bool is_one(std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    for (const std::string_view known : {"libcuda.", "libcupti", "libnv", "libgpufl", "libc.",
                                         "libc-", "libpthread", "libstdc++", "ld-", "linux-vdso"}) {
      if (name.substr(0, known.size()) == known) return true;
    }
    return false;
  }

  void add(const dl_phdr_info& object) {
    for (size_t at = 0; at < object.dlpi_phnum && count_ < ranges_.size(); ++at) {
      const auto& segment = object.dlpi_phdr[at];
      if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
      ranges_[count_].start = object.dlpi_addr + segment.p_vaddr;
      ranges_[count_].bytes = segment.p_memsz;
      ++count_;
    }
  }

  std::array<Range, 64> ranges_;
  std::atomic<size_t> count_;
};

}  // namespace gpufl
