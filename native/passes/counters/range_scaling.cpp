#include "passes/counters/range_scaling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "cupti/counters/metric_lists.h"

namespace gpufl::counters {
namespace {

// In about so much of a kernel's duration, no SM has a warp.
constexpr double launch_s = 2.2e-6;
// These units run on the SMs' clock.
constexpr std::array<std::string_view, 7> near_sm{"sm__",  "smsp__", "l1tex__", "tpc__",
                                                  "gpc__", "gcc__",  "idc__"};

// The parts of the range that are the kernel's.
struct Shares {
  double of_time, of_sm_cycles;
};

double value_of(const char* name, const MetricNames& names, const std::vector<double>& values) {
  const auto index =
      static_cast<size_t>(std::find(names.begin(), names.end(), name) - names.begin());
  return index < values.size() ? values[index] : NAN;
}

// A kernel that draws much power slows the SMs' clock by up to a fifth, for just as long as it
// runs. It then has fewer of the range's cycles than of its time. Two counts are never above its
// true one: the cycles that the idle time leaves at the top clock, and those of the busiest SM.
Shares shares_of(const MetricNames& names, const std::vector<double>& values, double kernel_s,
                 double top_clock_hz, const Readings& earlier) {
  const auto value = [&](const char* name) { return value_of(name, names, values); };
  const double range_s = value(duration_metric) / 1e9, of_time = kernel_s / range_s;
  const double mean_hz = value(metric_lists::sm_clock), cycles = mean_hz * range_s;
  double own = value(metric_lists::busiest_sm) + mean_hz * launch_s;
  if (std::isfinite(own)) {
    own = std::max(own, cycles - top_clock_hz * (range_s - kernel_s));
  } else {
    // Only the first set has room for the busiest SM, so the others take the clock that it gave.
    const auto clock_hz = earlier.values.find(metric_lists::sm_clock);
    own = clock_hz == earlier.values.end() ? cycles : clock_hz->second * kernel_s;
  }
  return {of_time, own / cycles < of_time ? own / cycles : of_time};
}

double scale_of(std::string_view metric, const Shares& shares) {
  const auto has = [&](const char* part) { return metric.find(part) != metric.npos; };
  const bool on_sm_clock = std::any_of(near_sm.begin(), near_sm.end(),
                                       [&](auto unit) { return metric.rfind(unit, 0) == 0; });
  const double of_cycles = on_sm_clock ? shares.of_sm_cycles : shares.of_time;
  double scale = 1;
  if (metric.rfind("gpu__time_", 0) == 0) scale = shares.of_time;
  if (has("__cycles_elapsed") || (has(".peak_") && has("_elapsed"))) scale = of_cycles;
  if (has(".per_second")) return scale / shares.of_time;
  const bool is_per_cycle = has(".per_cycle_elapsed") || (has(".pct_of_peak") && has("_elapsed"));
  return is_per_cycle ? scale / of_cycles : scale;
}

}  // namespace

double mean_clock_hz(const MetricSet& metrics, const std::vector<double>& values) {
  return value_of(metric_lists::sm_clock, metrics.names(), values);
}

std::vector<double> of_kernel(const MetricSet& metrics, std::vector<double> values,
                              uint64_t duration_ns, double top_clock_hz, const Readings& earlier) {
  if (metrics.passes() > 1 || duration_ns == 0) return values;
  const MetricNames& names = metrics.names();
  const Shares shares =
      shares_of(names, values, static_cast<double>(duration_ns) / 1e9, top_clock_hz, earlier);
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] *= scale_of(names[index], shares);
  }
  return values;
}

}  // namespace gpufl::counters
