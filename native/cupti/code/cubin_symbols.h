#pragma once

#include <string_view>
#include <vector>

namespace gpufl {

// What a cubin's ELF tables say of its code. The names point into the cubin.
struct CubinSymbols {
  std::vector<std::string_view> functions;
  // The functions that launch a kernel or a graph from the device, directly or through a callee.
  std::vector<std::string_view> device_launchers;
  bool has_managed_variables = false;
};

// Anything that is out of bounds is taken to be absent, and data that is not ELF has no symbols.
CubinSymbols read_symbols(std::string_view cubin);

}  // namespace gpufl
