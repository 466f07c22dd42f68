#include "passes/sass/kernel_filter.h"

#include <algorithm>
#include <array>

#include "cupti/code/demangle.h"
#include "host/failure.h"

namespace gpufl {
namespace {

// POSIX reads \d as the letter d, \< as a word's start, and a backslash in brackets as itself.
// Users mean what Python and Perl mean by them, and would otherwise match the wrong kernels.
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

}  // namespace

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

bool KernelFilter::matches(const char* symbol) const {
  if (!options_.selects_launches()) return true;
  const auto& deadlocking = options_.deadlocking;
  const std::string name = demangle(symbol);
  return wanted_.found_in(name) && (options_.skip_kernel.empty() || !skipped_.found_in(name)) &&
         std::count(deadlocking.begin(), deadlocking.end(), symbol) == 0;
}

}  // namespace gpufl
