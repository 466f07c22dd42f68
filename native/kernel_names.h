#pragma once

#include <regex.h>

#include <string>

namespace gpufl {

// Gives the symbol back when it is not a mangled name, or is too long for the demangler.
std::string demangle(const char* symbol);

// A POSIX extended regular expression, plus \d and \D. std::regex overflows the stack on long
// names.
class KernelPattern {
 public:
  // Throws invalid_option. The empty pattern matches every name.
  KernelPattern(const char* flag, const std::string& pattern);
  ~KernelPattern() { regfree(&compiled_); }
  KernelPattern(const KernelPattern&) = delete;
  KernelPattern& operator=(const KernelPattern&) = delete;

  bool found_in(const std::string& name) const;

 private:
  regex_t compiled_{};
};

}  // namespace gpufl
