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

// Returns the loaded segment that contains the function.
AddressRange code_around(const void* function);

struct Redirect {
  std::string_view symbol;
  void* replacement;
  // If set, only the imports that are already bound to this address are redirected.
  void* only_from = nullptr;
};

// Permanently points the loaded objects' imports of these functions at the replacements. Our own
// calls still reach the originals. This does what LD_PRELOAD would, but only in a process that is
// being captured, and with no environment to set first. Objects that are loaded later need another
// call, which does nothing unless one has been loaded since the call that last set `loads_seen`.
void redirect_imports(const std::vector<Redirect>& redirects, unsigned long long& loads_seen);

// Makes every later look-up of a library's exported function find the replacement. That covers
// dlsym, and the imports that are not yet bound.
void redirect_export(void* function, void* replacement);

// Points all calls of a library's exported function at the replacement: the library's own, and
// those of objects that are loaded later too. Virtual calls, and those that were inlined or bound
// when the library was linked, are out of reach. Returns whether the library's own were in reach.
bool redirect_calls(std::string_view symbol, void* function, void* replacement);

}  // namespace gpufl
