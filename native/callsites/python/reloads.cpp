#include "callsites/python/reloads.h"

#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "callsites/python/cpython/objects.h"
#include "callsites/python/raw_frame.h"
#include "host/per_process.h"

namespace gpufl::python {
namespace {

constexpr size_t max_files = 8192;

// A reload keeps the globals, and gives three of them new objects. An address can be reused, but
// hardly all of these at once.
using Namespace = std::array<Address, 4>;

struct Files {
  std::mutex mutex;
  std::unordered_map<size_t, Namespace> namespaces;  // By the hash of the file's name.
  std::unordered_set<std::string> reloaded;
};

}  // namespace

void note_namespace(const Layout& layout, Address frame, Address code, const std::string& file) {
  if (file.rfind('<', 0) == 0) return;
  Memory memory = Memory::checked();
  const Address globals = memory.read(frame + layout.frame.globals);
  if ((memory.read(frame + layout.frame.code) & ~tag_bits) != code) return;
  Evidence unused;
  const auto global = [&](const char* name) {
    return item_of(layout, memory, globals, name, unused);
  };
  const Namespace now{globals, global("__spec__"), global("__loader__"), global("__file__")};

  auto& [mutex, namespaces, reloaded] = per_process<Files>();
  const std::lock_guard lock(mutex);
  const size_t key = std::hash<std::string>()(file);
  if (const auto known = namespaces.find(key); known == namespaces.end()) {
    if (namespaces.size() < max_files) namespaces.emplace(key, now);
  } else if (known->second != now) {
    known->second = now;
    reloaded.insert(file);
  }
}

std::vector<std::string> take_reloaded_files() {
  Files& files = per_process<Files>();
  const std::lock_guard lock(files.mutex);
  std::vector<std::string> taken(files.reloaded.begin(), files.reloaded.end());
  files.reloaded.clear();
  return taken;
}

}  // namespace gpufl::python
