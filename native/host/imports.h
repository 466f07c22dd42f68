#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace gpufl {

struct AddressRange {
  uintptr_t first = 0, size = 0;

  bool has(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - first < size;
  }
};

// The loaded segment that a function is in.
AddressRange code_around(const void* function);

struct Redirect {
  std::string_view symbol;
  void* replacement;
  void* only_from = nullptr;  // if set, an import that is bound elsewhere, or not yet, is left
};

// Points the loaded objects' imports of these functions at the replacements, for good. Our own
// calls still reach the originals. This does what LD_PRELOAD would, but only in a process that is
// being captured, and with no environment to set first. Objects loaded later need another call.
// It does nothing unless one has been loaded since the call that last set `loads_seen`.
void redirect_imports(const std::vector<Redirect>& redirects, unsigned long long& loads_seen);

// Makes every later look-up of a library's exported function find the replacement: dlsym, and the
// imports that are not yet bound.
void redirect_export(void* function, void* replacement);

}  // namespace gpufl
