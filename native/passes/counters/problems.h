// Sorts a context's launches into problems, so that each is measured only a few times.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>

#include "callsites/tree/call_tree.h"
#include "cupti/callbacks/driver_calls.h"
#include "cupti/counters/metric_sets.h"
#include "format/writer.h"
#include "passes/counters/program_timer.h"
#include "passes/kernel_filter.h"

namespace gpufl::counters {

// Why a launch was not measured. docs/format.md lists these. They are compared by address, which is
// the same in every file for an array, and need not be for a literal.
namespace skip {
inline constexpr char counters_busy[] = "counters_busy";
inline constexpr char failed[] = "failed";
inline constexpr char gpu_busy[] = "gpu_busy";
inline constexpr char graph_with_peer[] = "graph_with_peer";
inline constexpr char limit[] = "limit";
inline constexpr char not_selected[] = "not_selected";
inline constexpr char peer[] = "peer";
inline constexpr char stream_capture[] = "stream_capture";
inline constexpr char timed[] = "timed";
inline constexpr char unfinished[] = "unfinished";
}  // namespace skip

// One problem that a kernel solves.
struct Configuration {
  uint32_t id = 0;           // It is 0 until a measurement is stored.
  uint64_t duration_ns = 0;  // It is 0 until one is known.
  bool has_cold_duration = false;
  std::vector<bool> has_set;  // A set counts from its launch on, before its values are in.
  Readings readings;
};

// The launches of one function with one shape from one stack, whatever modules that passes through.
// Libraries use one grid for many problems, so launches that differ in duration are told apart.
struct Family {
  StringId symbol{};
  const char* refusal = nullptr;  // It says why these launches are never measured.
  std::deque<Configuration> configurations{1};
  bool* has_function_run = nullptr;  // All the families of a function share this.
  bool is_trial = false;             // An autotuner or a benchmark launches it.
  uint32_t measured = 0, unfinished = 0;
  // One launch ended while all later ones were held back, and one while its own thread was too.
  bool has_ended_alone = false, has_ended_unaided = false;
  // These two are the context's counts at the family's last launch.
  uint64_t measured_in_all = 0, stream_changes = 0;

  // Returns the configuration whose launches take about this long, which may be a new one.
  Configuration& with_duration(uint64_t duration_ns);
};

// Those of a family's launches that have the very same stack, or are one node of a graph.
struct Instance {
  Family* family = nullptr;
  Configuration* configuration = nullptr;  // It is null until one of its launches has been timed.
  bool is_awaited = false;                 // The record that will time it is on its way.
  ProgramTimer::History timings{};
  // MeasurementLog::changes() when one of its launches last needed nothing, or 0.
  uint64_t settled_at = 0;

  Configuration& likely_configuration() const {
    return configuration ? *configuration : family->configurations.front();
  }
};

// What it returns stays in place for as long as it lives. Not thread-safe.
class Problems {
 public:
  Problems(Writer& writer, KernelFilter filter) : writer_(writer), filter_(std::move(filter)) {}

  // `node` is 0 outside a graph, and else the node's index plus 1.
  Instance& instance_of(CUfunction function, const LaunchShape& shape, StackId site, uint32_t node);
  // Call this at an unload, after which the driver may give a handle to another function.
  void doubt_handles() { ++unloads_; }

 private:
  struct Function {
    std::string name;
    bool is_wanted = false, has_run = false;
    Family refused;  // It stands for the function's launches that are never measured.
    Instance all_refused;
  };
  struct Handle {
    Function* function;
    uint32_t unloads;
  };
  using InstanceKey = std::tuple<const Function*, LaunchShape, StackId, uint32_t>;
  struct Hash {
    size_t operator()(const InstanceKey& key) const;
  };

  // A step runs so much other code between two launches that every look-up misses the caches, at a
  // cost of microseconds in all. But steps repeat, so an entry names the one that followed it last
  // time, which is fetched in advance.
  struct Entry {
    Instance instance;
    Entry* next = nullptr;
    CUfunction handle = nullptr;
    uint32_t unloads = 0;  // The handle holds for as long as this is `unloads_`.
    LaunchShape shape{};
    StackId site{};
    uint32_t node = 0;
  };

  Function& function_of(CUfunction handle);
  // Returns null past the limits.
  Entry* entry_of(Function& function, const LaunchShape& shape, StackId site, uint32_t node);

  Writer& writer_;
  const KernelFilter filter_;
  std::deque<Function> functions_;
  std::unordered_map<CUfunction, Handle> handles_;
  std::unordered_map<InstanceKey, Entry, Hash> instances_;
  Entry* last_ = nullptr;
  uint32_t unloads_ = 0;
  // By function and the hash of a stack, and then by shape.
  std::map<std::pair<const Function*, uint64_t>, std::map<LaunchShape, Family>> families_;
};

}  // namespace gpufl::counters
