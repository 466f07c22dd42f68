#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace gpufl {

// Returns the lowest `digits` hexadecimal digits of a value.
std::string hex(uint32_t value, int digits);

// Builds one JSON object. It uses no stream or printf, so the host's locale cannot change it.
class Json {
 public:
  Json& text(std::string_view key, std::string_view value) { return raw(key, quote(value)); }
  Json& flag(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }
  Json& object(std::string_view key, const Json& value) { return raw(key, value.str()); }
  Json& list(std::string_view key, const std::vector<std::string>& values);
  Json& list(std::string_view key, const std::vector<Json>& values);
  Json& decimal(std::string_view key, double value);
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Json& number(std::string_view key, Integer value) {
    return raw(key, std::to_string(value));
  }
  // Adds all the members of another object.
  Json& merge(const Json& other);

  std::string str() const { return "{" + members_ + "}"; }

 private:
  static std::string quote(std::string_view text);
  Json& raw(std::string_view key, std::string_view value);

  std::string members_;
};

}  // namespace gpufl
