#include "host/zero_pages.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "host/imports.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

struct Loading {
  std::mutex mutex;
};

// Returns the part of the library's data that is not in its file, which is the section .bss.
AddressRange zeroed_data_of(const link_map& library) {
  struct Search {
    uintptr_t base;
    AddressRange found;
  } search{library.l_addr, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        Search& own = *static_cast<Search*>(data);
        if (info->dlpi_addr != own.base) return 0;
        for (size_t at = 0; at < info->dlpi_phnum; ++at) {
          const Elf64_Phdr& segment = info->dlpi_phdr[at];
          if (segment.p_type != PT_LOAD || segment.p_memsz == segment.p_filesz) continue;
          own.found = {own.base + segment.p_vaddr + segment.p_filesz,
                       segment.p_memsz - segment.p_filesz};
        }
        return 1;
      },
      &search);
  return search.found;
}

void release_zero_pages(const AddressRange& range) {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  const size_t skipped = (page_bytes - range.first % page_bytes) % page_bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  char* const first = reinterpret_cast<char*>(range.first + skipped);
  if (range.size < skipped + page_bytes) return;
  char* const end = first + (range.size - skipped) / page_bytes * page_bytes;
  // Huge pages would fill the holes again.
  madvise(first, static_cast<size_t>(end - first), MADV_NOHUGEPAGE);
  const std::string zeros(page_bytes, 0);
  char* run = first;
  for (char* page = first; page <= end; page += page_bytes) {
    if (page < end && std::memcmp(page, zeros.data(), page_bytes) == 0) continue;
    if (page > run) madvise(run, static_cast<size_t>(page - run), MADV_DONTNEED);
    run = page + page_bytes;
  }
}

}  // namespace

void load_without_zero_pages(const std::string& path) {
  const std::lock_guard lock(per_process<Loading>().mutex);
  if (dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return;
  void* handle = dlopen(path.c_str(), RTLD_LAZY);
  link_map* library = nullptr;
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&library)) != 0) return;
  release_zero_pages(zeroed_data_of(*library));
}

}  // namespace gpufl
