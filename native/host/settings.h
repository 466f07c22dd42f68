// The GPUFL_* settings, and the means to declare an option in one line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "host/json.h"

namespace gpufl {

// Where options are read from. With neither source, every option has its default.
struct Settings {
  const char* const* overrides = nullptr;  // "NAME=value" entries up to a null, looked at first
  bool use_environment = true;
};

// The base of a struct of options. Each member's initializer is that option's whole declaration:
// its variable, its limits, its default, and its key in the file header, if it has one.
//
//   uint64_t depth = in_header("depth", number("GPUFL_DEPTH", "--depth", 1, 64, /*fallback=*/8));
//
// Constructing the struct throws invalid_option for a bad value. An empty value means the default.
class OptionGroup {
 public:
  explicit OptionGroup(Settings settings) : settings_(settings) {}

  // Returns the group's part of the header's "options", in the order of the members.
  const Json& header() const { return header_; }

 protected:
  static constexpr uint64_t unlimited = uint64_t{1} << 62;

  // These are only for member initializers, since the overrides do not outlive the constructor.
  // `label` is what an error message calls the option.
  Settings settings() const { return settings_; }
  std::string text(const char* variable) const;
  std::vector<std::string> list(const char* variable, char separator) const;
  uint64_t number(const char* variable, const char* label, uint64_t least, uint64_t most,
                  uint64_t fallback = 0) const;
  bool flag(const char* variable, const char* label, bool fallback = false) const {
    return number(variable, label, 0, 1, fallback) == 1;
  }

  // Stores the value in the header under `key`, and returns it.
  template <class Value>
  Value in_header(const char* key, Value value) {
    if constexpr (std::is_same_v<Value, bool>) {
      header_.flag(key, value);
    } else if constexpr (std::is_integral_v<Value>) {
      header_.number(key, value);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      header_.text(key, value);
    } else {
      header_.list(key, value);
    }
    return value;
  }

  // Does the same, but leaves the key out for a value that is false, 0 or empty.
  template <class Value>
  Value in_header_if_set(const char* key, const Value& value) {
    return value == Value() ? value : in_header(key, value);
  }

 private:
  Settings settings_;
  Json header_;
};

// Returns the variable's value, or "" if it is unset.
std::string environment(const char* name);
// Returns the parts between the separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace gpufl
