#pragma once

#include <string_view>
#include <vector>

namespace gpufl {

// What a cubin's ELF tables say of its code. The names point into the cubin.
struct CubinSymbols {
  std::vector<std::string_view> functions;
  // Those that launch a kernel or a graph from the device, themselves or through a callee.
  std::vector<std::string_view> device_launchers;
  bool has_managed_variables = false;
};

// Whatever is out of bounds, or is no ELF file, reads as absent.
CubinSymbols read_symbols(std::string_view cubin);

}  // namespace gpufl
