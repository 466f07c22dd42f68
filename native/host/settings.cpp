#include "host/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "host/failure.h"

namespace gpufl {

std::string OptionGroup::text(const char* variable) const {
  const std::string prefix = std::string(variable) + "=";
  for (const auto* entry = settings_.overrides; entry && *entry; ++entry) {
    if (std::string_view(*entry).substr(0, prefix.size()) == prefix) return *entry + prefix.size();
  }
  return settings_.use_environment ? environment(variable) : "";
}

std::vector<std::string> OptionGroup::list(const char* variable, char separator) const {
  return split(text(variable), separator);
}

uint64_t OptionGroup::number(const char* variable, const char* label, uint64_t least, uint64_t most,
                             uint64_t fallback) const {
  const std::string given = text(variable);
  if (given.empty()) return fallback;
  uint64_t value = 0;
  const char* end = given.data() + given.size();
  const auto parsed = std::from_chars(given.data(), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most)
    return value;
  throw Failure(reason::invalid_option,
                label + (" must be a whole number from " + std::to_string(least)) +
                    (most == unlimited ? " up" : " to " + std::to_string(most)) + ", but " +
                    variable + " is '" + given + "'.");
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

}  // namespace gpufl
