#pragma once

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace gpufl {

// Knows the address ranges of the code in which a thread may hold a lock that a flush needs.
class LockHolders {
 public:
  enum class Kind : uint8_t {
    none,
    runtime,  // The C and C++ runtimes, the allocator, and gpufl itself.
    cuda,     // The driver, CUPTI and PerfWorks.
  };

  // Finds those ranges among the loaded objects. Not thread-safe.
  void find() {
    count_ = 0;
    // The allocator is found by address, since jobs often preload another one, such as jemalloc.
    Dl_info allocator{};
    dladdr(reinterpret_cast<void*>(&std::malloc), &allocator);
    std::pair search{this, std::string_view(allocator.dli_fname ? allocator.dli_fname : "")};
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* state) {
          const auto& [self, allocator_path] = *static_cast<decltype(search)*>(state);
          self->add(*info, kind_of(info->dlpi_name, allocator_path));
          return 0;
        },
        &search);
    called_from_cuda();  // The unwinder sets itself up on its first use.
  }

  // Returns the kind of code at an address. It is async-signal-safe.
  Kind at(uintptr_t address) const {
    for (size_t index = 0; index < count_; ++index) {
      if (address - ranges_[index].start < ranges_[index].bytes) return ranges_[index].kind;
    }
    return Kind::none;
  }

  // Returns whether the stack has a frame of CUDA's. Unwinding in a signal handler is safe only if
  // the signal interrupted a system call.
  bool called_from_cuda() const {
    std::pair search{this, false};
    _Unwind_Backtrace(
        [](_Unwind_Context* frame, void* state) {
          auto& [self, found] = *static_cast<decltype(search)*>(state);
          found = self->at(_Unwind_GetIP(frame)) == Kind::cuda;
          return found ? _URC_END_OF_STACK : _URC_NO_REASON;
        },
        &search);
    return search.second;
  }

 private:
  struct Range {
    std::atomic<uintptr_t> start, bytes;
    std::atomic<Kind> kind;
  };

  static Kind kind_of(std::string_view path, std::string_view allocator_path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    const auto among = [&](std::initializer_list<std::string_view> prefixes) {
      return std::any_of(prefixes.begin(), prefixes.end(),
                         [&](std::string_view prefix) { return name.rfind(prefix, 0) == 0; });
    };
    if (among({"libcuda.", "libcupti", "libnv"})) return Kind::cuda;
    if (!path.empty() && path == allocator_path) return Kind::runtime;
    const bool runtime =
        among({"libgpufl", "libc.", "libc-", "libpthread", "libstdc++", "ld-", "linux-vdso"});
    return runtime ? Kind::runtime : Kind::none;
  }

  void add(const dl_phdr_info& object, Kind kind) {
    for (size_t index = 0; index < object.dlpi_phnum && count_ < ranges_.size(); ++index) {
      const auto& segment = object.dlpi_phdr[index];
      if (kind == Kind::none || segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
      ranges_[count_].start = object.dlpi_addr + segment.p_vaddr;
      ranges_[count_].bytes = segment.p_memsz;
      ranges_[count_].kind = kind;
      ++count_;
    }
  }

  std::array<Range, 64> ranges_;
  std::atomic<size_t> count_;
};

}  // namespace gpufl
