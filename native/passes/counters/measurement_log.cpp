#include "passes/counters/measurement_log.h"

#include <cmath>
#include <cstring>

#include "passes/counters/range_scaling.h"
#include "passes/counters/set_rotation.h"

namespace gpufl::counters {

MeasurementLog::Ticket MeasurementLog::open(std::shared_ptr<const void> owner, Instance& instance,
                                            uint32_t correlation_id, uint64_t graph_node_id,
                                            std::optional<Measured> measured) {
  const Ticket ticket = ++tickets_;
  ++changes_;
  entries_.emplace(ticket,
                   Entry{std::move(owner), &instance, &instance.likely_configuration(), measured});
  instance.is_awaited = true;
  expected_->expect(correlation_id,
                    {ExpectedWork::Kind::kernel, graph_node_id, ticket, measured.has_value(),
                     measured && measured->metrics->passes() > 1});
  return ticket;
}

void MeasurementLog::give_values(Ticket ticket, std::vector<double> values) {
  const auto found = entries_.find(ticket);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (!entry.measured) return;
  // The record may take 100 ms more, and a short program's next set cannot wait for it.
  const auto [metrics, set, cold] = *entry.measured;
  top_clock_hz_ = std::fmax(top_clock_hz_, mean_clock_hz(*metrics, values));
  Configuration& likely = *entry.configuration;
  if (!cold) {
    metrics->record(of_kernel(*metrics, values, likely.duration_ns, top_clock_hz_, likely.readings),
                    likely.readings);
  }
  entry.values = std::move(values);
  close_if_whole(found);
}

void MeasurementLog::discard(Ticket ticket, const char* reason) {
  const auto found = entries_.find(ticket);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (!entry.measured) return;
  if (!entry.measured->cold) SetRotation::mark(*entry.configuration, entry.measured->set, false);
  if (reason) count_unmeasured(entry.instance->family->symbol, reason);
  entry.measured.reset();
  close_if_whole(found);
}

void MeasurementLog::cancel(uint32_t correlation_id) {
  expected_->give_times(correlation_id, 0, 0);
  if (const auto piece = expected_->take(correlation_id, ExpectedWork::Kind::kernel)) {
    expected_->report({piece->ticket, 0, 0, 0});
  }
}

void MeasurementLog::read_arrivals() {
  for (const auto& arrival : expected_->take_arrivals()) {
    const auto found = entries_.find(arrival.ticket);
    if (found == entries_.end()) continue;
    Entry& entry = found->second;
    entry.arrival = arrival;
    entry.instance->is_awaited = false;
    if (arrival.duration_ns > 0) place(entry, arrival.duration_ns);
    if (arrival.duration_ns == 0 && entry.measured) {
      discard(arrival.ticket, skip::failed);
    } else {
      close_if_whole(found);
    }
  }
}

// The launch was taken for one of a configuration, and its duration shows which one it is.
void MeasurementLog::place(Entry& entry, uint64_t duration_ns) {
  Instance& instance = *entry.instance;
  const bool cold = entry.measured && entry.measured->cold;
  if (instance.configuration && instance.configuration->has_cold_duration && !cold) {
    instance.configuration->duration_ns = duration_ns;
  }
  Configuration& found = instance.family->with_duration(duration_ns);
  found.has_cold_duration = cold;
  instance.configuration = &found;
  longest_kernel_ns_ = std::max(longest_kernel_ns_, duration_ns);
  if (!entry.measured) return;
  if (!cold) {
    SetRotation::mark(*entry.configuration, entry.measured->set, false);
    SetRotation::mark(found, entry.measured->set, true);
  }
  entry.configuration = &found;
}

void MeasurementLog::close_if_whole(Entries::iterator found) {
  ++changes_;
  Entry& entry = found->second;
  if (!entry.arrival || (entry.measured && !entry.values)) return;
  if (entry.measured) {
    const MetricSet& metrics = *entry.measured->metrics;
    const auto values = of_kernel(metrics, *entry.values, entry.arrival->duration_ns, top_clock_hz_,
                                  entry.configuration->readings);
    if (entry.configuration->id == 0) entry.configuration->id = ++configuration_ids_;
    measurements_.push_back({entry.arrival->graph_node_id, entry.arrival->correlation_id,
                             ++measurement_ids_, entry.configuration->id, entry.measured->cold,
                             static_cast<uint16_t>(metrics.passes())});
    for (size_t index = 0; index < values.size(); ++index) {
      const std::string& metric = metrics.names()[index];
      if (!std::isfinite(values[index])) continue;
      CounterRow& row =
          counters_.emplace_back(CounterRow{0, measurement_ids_, writer_.intern(metric)});
      std::memcpy(&row.bits, &values[index], sizeof row.bits);
    }
    metrics.record(values, entry.configuration->readings);
  }
  entries_.erase(found);
}

void MeasurementLog::count_unmeasured(StringId symbol, const char* reason) {
  ++unmeasured_[{symbol, reason}];
}

void MeasurementLog::begin_pause() {
  if (pause_start_ns_ == 0) pause_start_ns_ = now_ns();
}

void MeasurementLog::end_pause(uint32_t thread, uint32_t correlation_id) {
  if (pause_start_ns_ == 0) return;
  pauses_.push_back({std::exchange(pause_start_ns_, 0), now_ns(), thread, correlation_id});
}

void MeasurementLog::write(bool last) {
  read_arrivals();
  writer_.append(std::exchange(pauses_, {}));
  writer_.append(std::exchange(counters_, {}));
  writer_.append(std::exchange(measurements_, {}));
  if (!last && kinds_written_ == unmeasured_.size()) return;
  kinds_written_ = unmeasured_.size();
  std::vector<UnmeasuredRow> rows;
  for (auto& [kind, launches] : unmeasured_) {
    if (launches == 0) continue;
    rows.push_back({kind.first, writer_.intern(kind.second), std::exchange(launches, 0)});
  }
  writer_.append(rows);
}

}  // namespace gpufl::counters
