#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cupti/activity/expected_work.h"
#include "passes/counters/problems.h"

namespace gpufl::counters {

// A measurement has two halves, which come in either order: its values from the range profiler, and
// its kernel's activity record. The log joins them, and writes the pass's rows. Not thread-safe.
class MeasurementLog {
 public:
  using Ticket = uint64_t;

  struct Measured {
    const MetricSet* metrics;
    size_t set;
    bool cold;
  };

  MeasurementLog(Writer& writer, std::shared_ptr<ExpectedWork> expected, clockid_t clock)
      : writer_(writer), expected_(std::move(expected)), clock_(clock) {}

  ExpectedWork& expected() const { return *expected_; }
  uint64_t now_ns() const { return nanoseconds_on(clock_); }

  // Awaits the record of a launch. If it is not `measured`, that only gives the instance's
  // duration. `owner` keeps the instance and the metrics alive.
  Ticket open(std::shared_ptr<const void> owner, Instance& instance, uint32_t correlation_id,
              uint64_t graph_node_id, std::optional<Measured> measured);
  void give_values(Ticket ticket, std::vector<double> values);
  // Says that a measurement will have no values. Its configuration lacks the set again. Without a
  // reason, the launch does not count as unmeasured.
  void discard(Ticket ticket, const char* reason);
  // Says that the launch of a call has failed, and so will have no record. This one is thread-safe.
  void cancel(uint32_t correlation_id);
  void read_arrivals();
  bool awaits_any() const { return !entries_.empty(); }
  // Grows with every event that can make an instance due again. It is never 0.
  uint64_t changes() const { return changes_; }
  uint64_t longest_kernel_ns() const { return longest_kernel_ns_; }

  void count_unmeasured(StringId symbol, const char* reason);
  // A pause lasts from the first call of begin_pause() to the next of end_pause().
  void begin_pause();
  bool is_pausing() const { return pause_start_ns_ != 0; }
  void end_pause(uint32_t thread, uint32_t correlation_id);
  // Counts that only grow are left for a last write, so that a long job adds no rows.
  void write(bool last);

 private:
  struct Entry {
    std::shared_ptr<const void> owner;
    Instance* instance;
    Configuration* configuration;
    std::optional<Measured> measured;
    std::optional<std::vector<double>> values = std::nullopt;
    std::optional<ExpectedWork::Arrival> arrival = std::nullopt;
  };
  using Entries = std::unordered_map<Ticket, Entry>;

  void place(Entry& entry, uint64_t duration_ns);
  void close_if_whole(Entries::iterator entry);

  Writer& writer_;
  const std::shared_ptr<ExpectedWork> expected_;
  const clockid_t clock_;
  Entries entries_;
  Ticket tickets_ = 0;
  uint64_t changes_ = 1;
  double top_clock_hz_ = 0;
  uint32_t measurement_ids_ = 0, configuration_ids_ = 0;
  uint64_t longest_kernel_ns_ = 0, pause_start_ns_ = 0;
  std::vector<MeasurementRow> measurements_;
  std::vector<CounterRow> counters_;
  std::vector<PauseRow> pauses_;
  std::map<std::pair<StringId, const char*>, uint64_t> unmeasured_;
  size_t kinds_written_ = 0;
};

}  // namespace gpufl::counters
