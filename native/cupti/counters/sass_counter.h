#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "cupti/library/api.h"
#include "format/writer.h"

namespace gpufl {

struct SassMetrics {
  std::vector<std::string> required;
  bool memory;  // whether to add those memory metrics that the GPU has
};

// SASS patching of one context, which can be switched on and off cheaply. Not thread-safe.
class SassCounter {
 public:
  SassCounter(const Cupti& cupti, Writer& writer, const Context& context,
              const SassMetrics& wanted);

  bool enabled() const { return enabled_; }
  void enable();
  // These two wait for the context's work, so they are illegal during a stream capture.
  void collect();
  void disable();
  // Also illegal there, but it waits no longer than `limit`. False if the GPU stayed busy.
  bool collect_if_idle(Millis limit);
  // Writes what was collected, summed, since a switch at every launch would repeat each row.
  void write();

 private:
  struct Key {
    StringId symbol, metric;
    uint32_t cubin_crc, pc_offset;
    bool operator==(const Key& other) const;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  void read_counts();

  const Cupti& cupti_;
  Writer& writer_;
  const Context context_;
  size_t configured_metrics_ = 0;
  std::unordered_map<uint64_t, StringId> metric_names_;
  std::unordered_map<Key, uint64_t, KeyHash> counts_;
  bool enabled_ = false;
};

}  // namespace gpufl
