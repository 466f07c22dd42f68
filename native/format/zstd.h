#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace gpufl {

// The system's zstd. It is loaded and not linked, so that only the passes that store cubins bring
// it into the host, and the build needs no headers. These three functions are in its stable ABI.
class Zstd {
 public:
  // Returns one frame, which states the content's size, or nothing if zstd is absent or fails.
  std::optional<std::string> compress(std::string_view content) const {
    if (!compress_ || !bound_ || !is_error_) return std::nullopt;
    // The room is for the worst case, and pages that are never written take no memory.
    const size_t room = bound_(content.size());
    const std::unique_ptr<char, decltype(&std::free)> frame(static_cast<char*>(std::malloc(room)),
                                                            std::free);
    if (!frame) return std::nullopt;
    const size_t size = compress_(frame.get(), room, content.data(), content.size(), level);
    if (is_error_(size)) return std::nullopt;
    return std::string(frame.get(), size);
  }

 private:
  static constexpr int level = 3;

  // If the host exports a zstd of its own, a second copy would call into that one, whatever its
  // version. So the host's is used. If there is none at all, this is null and nothing is found.
  static void* open() {
    if (dlsym(RTLD_DEFAULT, "ZSTD_compress")) return RTLD_DEFAULT;
    return dlopen("libzstd.so.1", RTLD_NOW);
  }

  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }

  using Compress = size_t(void* out, size_t room, const void* in, size_t size, int level);
  void* const library_ = open();
  Compress* const compress_ = find<Compress>("ZSTD_compress");
  size_t (*const bound_)(size_t) = find<size_t(size_t)>("ZSTD_compressBound");
  unsigned (*const is_error_)(size_t) = find<unsigned(size_t)>("ZSTD_isError");
};

}  // namespace gpufl
