#include "callsites/torch/libtorch.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <string_view>

namespace gpufl {
namespace {

// Every build has autograd and the dispatcher in this library, whatever its accelerator.
constexpr auto library_name = "libtorch_cpu.so";

// It is never closed, since gpufl keeps pointers into the library.
std::atomic<void*> handle{nullptr};

// dlopen alone would search the disk for a library that is not loaded, and take the loader's lock.
bool is_mapped() {
  const auto is_libtorch = [](dl_phdr_info* info, size_t, void*) {
    const std::string_view path = info->dlpi_name;
    return int{path.substr(path.rfind('/') + 1) == library_name};
  };
  return dl_iterate_phdr(is_libtorch, nullptr) != 0;
}

}  // namespace

const Libtorch* Libtorch::find() {
  static constexpr Libtorch found;
  if (!handle && is_mapped()) {
    if (void* opened = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD)) handle = opened;
  }
  return handle ? &found : nullptr;
}

void* Libtorch::address_of(const char* mangled_name) const { return dlsym(handle, mangled_name); }

}  // namespace gpufl
