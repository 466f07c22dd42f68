#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cupti/callbacks/subscription.h"
#include "format/writer.h"
#include "passes/sass/kernel_filter.h"

namespace gpufl {

// Tallies each kernel's launches, and selects those to instrument. CUPTI skips some kernels without
// an error, so the report checks the counts against this tally. Thread-safe.
class LaunchLedger {
 public:
  LaunchLedger(Writer& writer, const SassOptions& options);

  StringId identify(CUfunction function);
  // Takes the kernel's next launch number, and returns whether the options select that launch.
  bool select(StringId kernel);
  // Gives the number back, for a launch that the driver refused.
  void unselect(StringId kernel);
  void record_launch(StringId kernel, uint64_t warps, bool instrumented);

  // A replay has no launch callbacks, so a graph's kernels are listed when it is instantiated.
  void record_graph(CUgraphExec executable, CUgraph graph);
  void record_replay(CUgraphExec executable, bool instrumented);

  void write();

 private:
  struct Kernel {
    bool matches = false;
    uint64_t next_launch = 0;
  };
  struct Graph {
    std::vector<std::pair<StringId, uint64_t>> kernels_and_warps;
    bool fully_listed = true;
  };

  void list_nodes(CUgraph graph, Graph& listed);
  void add(StringId kernel, bool in_graph, uint64_t warps, bool instrumented);

  const Driver& driver_;
  Writer& writer_;
  const KernelFilter filter_;
  const uint64_t launch_skip_, launch_count_;
  std::mutex mutex_;
  std::unordered_map<StringId, Kernel> kernels_;
  std::unordered_map<CUgraphExec, Graph> graphs_;
  std::map<std::pair<StringId, bool>, SassLaunchRow> unwritten_;
  uint64_t unlisted_replays_ = 0;
};

}  // namespace gpufl
