#include "callsites/nvtx/registry.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "host/per_process.h"

namespace gpufl::nvtx {
namespace {

constexpr size_t max_registered_bytes = 8 << 20;
constexpr size_t registered_overhead = 96;

struct Registry {
  std::mutex mutex;
  std::set<std::string> texts;
  size_t bytes = 0;
};

}  // namespace

const char* register_text(std::string text) {
  if (text.empty()) return empty_text;
  auto& [mutex, texts, bytes] = per_process<Registry>();
  const std::lock_guard lock(mutex);
  if (bytes > max_registered_bytes && !texts.count(text)) return too_many_names;
  const auto [place, added] = texts.insert(std::move(text));
  if (added) bytes += place->size() + registered_overhead;
  return place->c_str();
}

void append_utf8(std::string& text, char32_t character) {
  const auto code = std::min<uint32_t>(character, 0x10FFFF);
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const uint32_t lead = more == 0 ? 0 : 0xFF80U >> more;
  text += static_cast<char>(lead | code >> (6 * more));
  for (int left = more - 1; left >= 0; --left) {
    text += static_cast<char>(0x80 | ((code >> (6 * left)) & 0x3F));
  }
}

}  // namespace gpufl::nvtx
