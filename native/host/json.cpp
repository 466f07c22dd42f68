#include "host/json.h"

#include <cmath>

namespace gpufl {

std::string hex(uint32_t value, int digits) {
  std::string text;
  while (digits-- > 0) text += "0123456789abcdef"[(value >> (4 * digits)) & 15];
  return text;
}

std::string Json::quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x20 || letter == '"' || letter == '\\') {
      quoted += "\\u" + hex(byte, 4);
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

Json& Json::raw(std::string_view key, std::string_view value) {
  if (!members_.empty()) members_ += ',';
  members_.append(quote(key)).append(":").append(value);
  return *this;
}

Json& Json::list(std::string_view key, const std::vector<std::string>& values) {
  std::string items;
  for (const auto& value : values) items += (items.empty() ? "" : ",") + quote(value);
  return raw(key, "[" + items + "]");
}

Json& Json::list(std::string_view key, const std::vector<Json>& values) {
  std::string items;
  for (const auto& value : values) items += (items.empty() ? "" : ",") + value.str();
  return raw(key, "[" + items + "]");
}

Json& Json::merge(const Json& other) {
  if (!members_.empty() && !other.members_.empty()) members_ += ',';
  members_ += other.members_;
  return *this;
}

Json& Json::decimal(std::string_view key, double value) {
  return raw(key, std::to_string(std::llround(value * 1000)) + "e-3");
}

}  // namespace gpufl
