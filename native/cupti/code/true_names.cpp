#include "cupti/code/true_names.h"

#include <algorithm>
#include <cstring>

#include "cupti/callbacks/host_calls.h"
#include "cupti/sites/graph_sites.h"
#include "host/own_memory.h"

namespace gpufl {
namespace {

// These bound the memory. A name that is lost to them is reported as doubtful, and never guessed.
constexpr size_t max_launches = 524'288;
constexpr size_t max_versions = 1'024;
// Ended nodes are kept, since their last records may still be on the way.
constexpr size_t max_ended_nodes = 65'536;

struct CachedNames {
  struct Name {
    size_t hash, length;
  };
  std::mutex mutex;
  std::unordered_map<const char*, Name> first_at;
};

size_t hash_of(std::string_view name) { return std::hash<std::string_view>()(name); }

}  // namespace

void remember_cached_name(const char* name) {
  const CachedNames::Name seen{hash_of(name), std::strlen(name)};
  auto& known = per_process<CachedNames>();
  const std::lock_guard lock(known.mutex);
  known.first_at.try_emplace(name, seen);
}

std::vector<size_t> overwritten_cached_names() {
  auto& known = per_process<CachedNames>();
  const std::lock_guard lock(known.mutex);
  std::vector<size_t> hashes;
  for (const auto& [address, name] : known.first_at) {
    // Memory that is gone reads as empty, and holds no other kernel's name.
    const std::string bytes = copy_of_memory(address, name.length + 1);
    const std::string now = bytes.substr(0, bytes.find('\0'));
    if (!now.empty() && hash_of(now) != name.hash) hashes.push_back(name.hash);
  }
  return hashes;
}

void TrueNames::add_launch(uint32_t correlation_id, StringId name) {
  if (correlation_id < first_launch_) first_launch_ = correlation_id;
  fresh_.with_own([&](std::vector<Launch>& fresh) {
    if (fresh.size() < max_launches) fresh.emplace_back(correlation_id, name);
  });
}

void TrueNames::forget_launch(uint32_t correlation_id) {
  if (correlation_id < first_launch_) return;
  fresh_.with_own([&](std::vector<Launch>& fresh) {
    if (!fresh.empty() && fresh.back().first == correlation_id) fresh.pop_back();
  });
  const std::lock_guard lock(launches_mutex_);
  launches_.erase(correlation_id);
}

std::optional<StringId> TrueNames::name_of_launch(uint32_t correlation_id) {
  const std::lock_guard lock(launches_mutex_);
  if (!launches_.count(correlation_id)) {
    fresh_.for_each([&](std::vector<Launch>& fresh) {
      for (const auto& [id, name] : fresh) {
        if (launches_.size() < max_launches) launches_[id] = name;
      }
      fresh.clear();
    });
  }
  const auto found = launches_.find(correlation_id);
  return found == launches_.end() ? std::nullopt : std::optional(found->second);
}

void TrueNames::add_replay(uint32_t correlation_id) {
  if (correlation_id < first_replay_) first_replay_ = correlation_id;
  raise_to(last_replay_, correlation_id);
}

void TrueNames::set_node(uint64_t node_id, StringId name, const Shape& shape, bool is_new) {
  const std::lock_guard lock(mutex_);
  if (is_new) first_graph_ = std::min(first_graph_, graph_of(node_id));
  auto& only_name = only_name_with_.try_emplace(shape, name).first->second;
  if (only_name != name) only_name.reset();
  auto& versions = nodes_[node_id].versions;
  if (!versions.empty() && versions.back().name == name && versions.back().shape == shape) return;
  if (versions.size() == max_versions) versions.erase(versions.begin());
  versions.push_back({last_replay_, name, shape});
}

void TrueNames::end_node(uint64_t node_id) {
  const std::lock_guard lock(mutex_);
  if (!nodes_.count(node_id)) return;
  ended_nodes_.push_back(node_id);
  if (ended_nodes_.size() <= max_ended_nodes) return;
  nodes_.erase(ended_nodes_.front());
  ended_nodes_.pop_front();
}

void TrueNames::add_unloaded(const std::vector<std::string_view>& functions) {
  const std::lock_guard lock(mutex_);
  for (const std::string_view name : functions) unloaded_.try_emplace(hash_of(name), last_replay_);
}

void TrueNames::add_unloaded_earlier(const std::vector<size_t>& hashes) {
  const std::lock_guard lock(mutex_);
  unloaded_earlier_.insert(hashes.begin(), hashes.end());
  for (const size_t hash : hashes) unloaded_[hash] = 0;
}

std::optional<StringId> TrueNames::name_of(const Reported& kernel) {
  // Launches are watched from the first unload on, and no name is stale before it.
  const uint32_t first_watched = kernel.node_id != 0 ? first_replay_ : first_launch_;
  if (kernel.correlation_id != 0 && kernel.correlation_id < first_watched) return kernel.name;
  if (kernel.node_id != 0) return name_of_node(kernel);
  if (const auto known = name_of_launch(kernel.correlation_id)) return known;
  const std::lock_guard lock(mutex_);
  return was_unloaded_before(kernel) ? std::nullopt : std::optional(kernel.name);
}

std::optional<StringId> TrueNames::name_of_node(const Reported& kernel) {
  const std::lock_guard lock(mutex_);
  if (!nodes_trusted_)
    return was_unloaded_before(kernel) ? std::nullopt : std::optional(kernel.name);
  if (const auto known = known_node(kernel)) return known;
  if (!was_unloaded_before(kernel)) return kernel.name;
  // A graph that is older than any node we have seen is older than this capture's unloads too.
  if (kernel.graph_id < first_graph_) {
    return unloaded_earlier_.count(hash_of(kernel.text)) ? std::nullopt
                                                         : std::optional(kernel.name);
  }
  // The nodes of child graphs and of conditional bodies run under ids that no callback gives, so
  // they are matched by their launch shape.
  const auto alike = only_name_with_.find(kernel.shape);
  return alike == only_name_with_.end() ? std::nullopt : alike->second;
}

std::optional<StringId> TrueNames::known_node(const Reported& kernel) const {
  const auto node = nodes_.find(kernel.node_id);
  if (node == nodes_.end()) return std::nullopt;
  const auto& versions = node->second.versions;
  const auto version = std::find_if(versions.rbegin(), versions.rend(), [&](const auto& each) {
    return each.after_replay < kernel.correlation_id;
  });
  if (version == versions.rend() || version->shape != kernel.shape) return std::nullopt;
  return version->name;
}

// A stale name is always that of an unloaded kernel. A conditional body has no correlation id.
bool TrueNames::was_unloaded_before(const Reported& kernel) const {
  if (unloaded_.empty()) return false;
  const auto found = unloaded_.find(hash_of(kernel.text));
  return found != unloaded_.end() &&
         (kernel.correlation_id == 0 || kernel.correlation_id > found->second);
}

}  // namespace gpufl
