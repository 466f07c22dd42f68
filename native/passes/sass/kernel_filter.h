#pragma once

#include <regex.h>

#include <string>

#include "passes/sass/sass_options.h"

namespace gpufl {

// A POSIX extended regular expression, plus \d and \D. It does not use std::regex, which overflows
// the stack on long names.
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

// Decides by name which kernels the sass pass counts. The constructor throws invalid_option.
class KernelFilter {
 public:
  explicit KernelFilter(const SassOptions& options)
      : options_(options),
        wanted_("--kernel", options.kernel),
        skipped_("--skip-kernel", options.skip_kernel) {}

  bool matches(const char* symbol) const;

 private:
  const SassOptions options_;
  const KernelPattern wanted_, skipped_;
};

}  // namespace gpufl
