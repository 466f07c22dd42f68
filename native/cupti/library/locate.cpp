#include "cupti/library/locate.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "host/failure.h"
#include "host/settings.h"

namespace gpufl {
namespace {

constexpr int oldest_major = 12;
constexpr int newest_major = 13;

struct Folder {
  std::string prefix;  // It is empty for the loader's own search path.
  const char* found_by;
};

std::vector<Folder> folders_to_search(const CuptiSearch& search) {
  std::vector<Folder> folders;
  const auto add_toolkit = [&](const std::string& root, const char* found_by) {
    if (root.empty()) return;
    folders.push_back({root + "/lib64/", found_by});
    folders.push_back({root + "/extras/CUPTI/lib64/", found_by});
  };
  for (const auto& folder : split(environment("LD_LIBRARY_PATH"), ':')) {
    folders.push_back({folder + "/", "LD_LIBRARY_PATH"});
  }
  for (const auto& folder : search.folders) folders.push_back({folder + "/", "Python environment"});
  add_toolkit(environment("CUDA_HOME"), "CUDA_HOME");
  add_toolkit(environment("CUDA_PATH"), "CUDA_PATH");
  folders.push_back({"", "system library path"});
  add_toolkit("/usr/local/cuda", "default toolkit");
  return folders;
}

std::string soname(int major) { return "libcupti.so." + std::to_string(major); }

CuptiLibrary search_for_cupti(const CuptiSearch& search, const Driver& driver) {
  std::string too_new, unloadable;
  for (const auto& folder : folders_to_search(search)) {
    for (int major = newest_major; major >= oldest_major; --major) {
      const std::string path = folder.prefix + soname(major);
      const bool exists = !folder.prefix.empty() && access(path.c_str(), F_OK) == 0;
      if (major > driver.version / 1000) {
        if (exists) too_new = "CUPTI " + std::to_string(major) + " (" + path + ")";
      } else if (exists || folder.prefix.empty()) {
        if (void* handle = dlopen(path.c_str(), RTLD_LAZY)) return {handle, folder.found_by};
        if (exists) unloadable = std::string(" (") + dlerror() + ")";
      }
    }
  }
  if (!too_new.empty()) {
    throw Failure(reason::cupti_incompatible,
                  too_new + " is too new for the driver, which supports CUDA " +
                      driver.version_text() + " and needs an older one. " +
                      cupti_install_hint(driver));
  }
  throw Failure(reason::cupti_not_found, "CUPTI, NVIDIA's profiling library, was not found" +
                                             unloadable + ". " + cupti_install_hint(driver));
}

}  // namespace

std::vector<std::string> mapped_cuptis() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* found) {
        const std::string_view path = info->dlpi_name;
        const std::string_view name = path.substr(path.rfind('/') + 1);
        // Some wheels rename their copy to libcupti-<hash>.so.
        if (name.rfind("libcupti.so", 0) == 0 || name.rfind("libcupti-", 0) == 0) {
          attempt([&] { static_cast<std::vector<std::string>*>(found)->emplace_back(path); });
        }
        return 0;
      },
      &paths);
  return paths;
}

std::string cupti_install_hint(const Driver& driver) {
  return std::string("Install it with `pip install ") +
         (driver.version >= 13000 ? "\"nvidia-cuda-cupti==" : "\"nvidia-cuda-cupti-cu12==") +
         driver.version_text() + ".*\"`, or point GPUFL_CUPTI_PATH at a libcupti.so.";
}

CuptiLibrary open_cupti(const CuptiSearch& search, const Driver& driver) {
  if (const auto mapped = mapped_cuptis(); !mapped.empty()) {
    if (void* handle = dlopen(mapped.front().c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      return {handle, "already loaded"};
    }
  }
  if (!search.path.empty()) {
    if (void* handle = dlopen(search.path.c_str(), RTLD_LAZY)) return {handle, "GPUFL_CUPTI_PATH"};
    throw Failure(reason::cupti_not_found,
                  std::string("CUPTI could not be loaded from GPUFL_CUPTI_PATH (") + dlerror() +
                      "). Point it at a libcupti.so, or unset it.");
  }

  return search_for_cupti(search, driver);
}

}  // namespace gpufl
