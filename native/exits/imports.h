#pragma once

#include <string_view>
#include <vector>

namespace gpufl {

struct Redirect {
  std::string_view symbol;
  void* replacement;
};

// Points the loaded objects' imports of these functions at the replacements, for good. Our own
// calls still reach the originals. This does what LD_PRELOAD would, but only in a process that is
// being captured, and with no environment to set first. Objects loaded later need another call.
void redirect_imports(const std::vector<Redirect>& redirects);

}  // namespace gpufl
