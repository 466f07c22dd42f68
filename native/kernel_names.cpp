#include "kernel_names.h"

#include <cxxabi.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "failure.h"

namespace gpufl {
namespace {

// POSIX reads \d as the letter d, \< as a word's start, and a backslash in brackets as itself.
// People who write them mean what Python and Perl mean, and would otherwise match the wrong
// kernels.
std::string escape_outside_brackets(char letter) {
  if (letter == 'd') return "[0-9]";
  if (letter == 'D') return "[^0-9]";
  if (letter == '<' || letter == '>') return {letter};
  return {'\\', letter};
}

std::string escape_in_brackets(char letter) {
  if (letter == 'd') return "0-9";
  if (letter == 'w') return "[:alnum:]_";
  if (letter == 's') return "[:space:]";
  return {'[', '.', letter, '.', ']'};
}

std::string to_posix(const std::string& pattern) {
  std::string posix;
  int brackets = 0;  // 2 inside a class such as [[:digit:]]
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

}  // namespace

std::string demangle(const char* symbol) {
  // Without this check a kernel named "f" would come back as the type "float".
  if (std::strncmp(symbol, "_Z", 2) != 0) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

KernelPattern::KernelPattern(const char* flag, const std::string& pattern) {
  const int error = regcomp(&compiled_, to_posix(pattern).c_str(), REG_EXTENDED | REG_NOSUB);
  if (error == 0) return;
  std::array<char, 128> cause{};
  regerror(error, &compiled_, cause.data(), cause.size());
  throw Failure(reason::invalid_option,
                flag + (" '" + pattern) + "' is not a regular expression: " + cause.data() +
                    ". Use the syntax of `grep -E`, and put a backslash before a literal bracket.");
}

bool KernelPattern::found_in(const std::string& name) const {
  return regexec(&compiled_, name.c_str(), 0, nullptr, 0) == 0;
}

}  // namespace gpufl
