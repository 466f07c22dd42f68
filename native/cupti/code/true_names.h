#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "format/rows.h"
#include "host/sharded.h"

namespace gpufl {

// CUPTI caches each kernel's name under the address of the driver's string, for the life of the
// process. We keep the same list, which reveals the unloads that happened between two captures.
void remember_cached_name(const char* name);
// Returns the hashes of the remembered names whose addresses now hold a different name.
std::vector<size_t> overwritten_cached_names();

// The names that launches and graph nodes really had. After an unload, CUPTI's records can give a
// new kernel the name of an unloaded one (Cupti::keeps_stale_names). Thread-safe.
class TrueNames {
 public:
  using Shape = std::array<uint32_t, 6>;  // The grid's three sizes, and then the block's.

  // What an activity record says of a kernel, with CUPTI's ids. Graph ids are 0 outside a graph.
  struct Reported {
    StringId name;
    const char* text;
    uint32_t correlation_id, graph_id;
    uint64_t node_id;
    Shape shape;
  };

  void add_launch(uint32_t correlation_id, StringId name);
  // Forgets a launch whose name has been asked for, or this thread's last, which gets no record.
  void forget_launch(uint32_t correlation_id);
  void add_replay(uint32_t correlation_id);
  void set_node(uint64_t node_id, StringId name, const Shape& shape, bool is_new);
  void end_node(uint64_t node_id);
  // Call this when a graph was updated and CUPTI does not say which nodes changed.
  void distrust_nodes() { nodes_trusted_ = false; }
  void add_unloaded(const std::vector<std::string_view>& functions);
  // Adds names that were unloaded before the capture, which even its oldest graphs may carry.
  void add_unloaded_earlier(const std::vector<size_t>& hashes);

  // Returns the true name, or nothing if the reported one may be stale and the true one is unknown.
  std::optional<StringId> name_of(const Reported& kernel);

 private:
  struct Node {
    struct Version {
      uint32_t after_replay;  // The version applies to replays with a higher correlation id.
      StringId name;
      Shape shape;
    };
    std::vector<Version> versions;
  };

  using Launch = std::pair<uint32_t, StringId>;

  std::optional<StringId> name_of_launch(uint32_t correlation_id);
  std::optional<StringId> name_of_node(const Reported& kernel);
  std::optional<StringId> known_node(const Reported& kernel) const;
  bool was_unloaded_before(const Reported& kernel) const;

  // A launching thread only appends to its shard. CUPTI's thread moves those to `launches_`.
  Sharded<std::vector<Launch>> fresh_;
  std::mutex launches_mutex_;
  std::unordered_map<uint32_t, StringId> launches_;
  std::atomic<uint32_t> first_launch_{UINT32_MAX}, first_replay_{UINT32_MAX}, last_replay_{0};
  std::atomic<bool> nodes_trusted_{true};

  std::mutex mutex_;
  std::unordered_map<uint64_t, Node> nodes_;
  std::deque<uint64_t> ended_nodes_;
  uint32_t first_graph_ = UINT32_MAX;
  // The name of the one kernel with each shape, or nothing if several kernels have that shape.
  std::map<Shape, std::optional<StringId>> only_name_with_;
  // For the hash of each unloaded name, the last replay before that unload.
  std::unordered_map<size_t, uint32_t> unloaded_;
  std::unordered_set<size_t> unloaded_earlier_;
};

}  // namespace gpufl
