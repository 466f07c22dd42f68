#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

namespace gpufl {

// Returns the symbol itself if it is not a mangled name, or is too long for the demangler.
inline std::string demangle(const char* symbol) {
  // Without this check a kernel named "f" would come back as the type "float".
  if (std::strncmp(symbol, "_Z", 2) != 0) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

// Returns a kernel's name, cut to a length that suits a message.
inline std::string name_for_message(const std::string& symbol) {
  return demangle(symbol.c_str()).substr(0, 100);
}

}  // namespace gpufl
