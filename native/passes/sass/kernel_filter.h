#pragma once

#include <regex.h>

#include <algorithm>
#include <array>
#include <string>

#include "host/demangle.h"
#include "host/failure.h"
#include "passes/sass/sass_options.h"

namespace gpufl {

// A POSIX extended regular expression, plus \d and \D. It does not use std::regex, which overflows
// the stack on long names.
class KernelPattern {
 public:
  // Throws invalid_option. The empty pattern matches every name.
  KernelPattern(const char* flag, const std::string& pattern) {
    const int error = regcomp(&compiled_, to_posix(pattern).c_str(), REG_EXTENDED | REG_NOSUB);
    if (error == 0) return;
    std::array<char, 128> cause{};
    regerror(error, &compiled_, cause.data(), cause.size());
    throw Failure(
        reason::invalid_option,
        flag + (" '" + pattern) + "' is not a regular expression: " + cause.data() +
            ". Use the syntax of `grep -E`, and put a backslash before a literal bracket.");
  }

  ~KernelPattern() { regfree(&compiled_); }
  KernelPattern(const KernelPattern&) = delete;
  KernelPattern& operator=(const KernelPattern&) = delete;

  bool found_in(const std::string& name) const {
    return regexec(&compiled_, name.c_str(), 0, nullptr, 0) == 0;
  }

 private:
  // POSIX reads \d as the letter d, \< as a word's start, and a backslash in brackets as itself.
  // Users mean what Python and Perl mean by them, and would otherwise match the wrong kernels.
  static std::string escape_outside_brackets(char letter) {
    if (letter == 'd') return "[0-9]";
    if (letter == 'D') return "[^0-9]";
    if (letter == '<' || letter == '>') return {letter};
    return {'\\', letter};
  }

  static std::string escape_in_brackets(char letter) {
    if (letter == 'd') return "0-9";
    if (letter == 'w') return "[:alnum:]_";
    if (letter == 's') return "[:space:]";
    return {'[', '.', letter, '.', ']'};
  }

  static std::string to_posix(const std::string& pattern) {
    std::string posix;
    int brackets = 0;  // The depth is 2 inside a class such as [[:digit:]].
    for (size_t at = 0; at < pattern.size(); ++at) {
      const char letter = pattern[at];
      if (letter == '\\' && at + 1 < pattern.size()) {
        posix += (brackets > 0 ? escape_in_brackets : escape_outside_brackets)(pattern[++at]);
        continue;
      }
      if (letter == '[' && (brackets == 0 || pattern[at + 1] == ':')) ++brackets;
      if (letter == ']' && brackets > 0) --brackets;
      posix += letter;
    }
    return posix;
  }

  regex_t compiled_{};
};

// Decides by name which kernels the sass pass counts. The constructor throws invalid_option.
class KernelFilter {
 public:
  explicit KernelFilter(const SassOptions& options)
      : options_(options),
        wanted_("--kernel", options.kernel),
        skipped_("--skip-kernel", options.skip_kernel) {}

  bool matches(const char* symbol) const {
    if (!options_.selects_launches()) return true;
    const auto& deadlocking = options_.deadlocking;
    const std::string name = demangle(symbol);
    return wanted_.found_in(name) && (options_.skip_kernel.empty() || !skipped_.found_in(name)) &&
           std::count(deadlocking.begin(), deadlocking.end(), symbol) == 0;
  }

 private:
  const SassOptions options_;
  const KernelPattern wanted_, skipped_;
};

}  // namespace gpufl
