#pragma once

#include <cstdint>
#include <vector>

#include "cupti/counters/metric_sets.h"

namespace gpufl::counters {

// Returns the SMs' clock over a whole range, or NaN if the set lacks it.
double mean_clock_hz(const MetricSet& metrics, const std::vector<double>& values);

// A range begins before its kernel and ends after it, and the GPU is idle in the rest. So counts
// are the kernel's own, but the times, the cycles and the rates are those of the range. This
// returns the kernel's values. `top_clock_hz` is the highest mean clock of any range so far, and
// `earlier` is what the configuration's other launches have shown.
std::vector<double> of_kernel(const MetricSet& metrics, std::vector<double> values,
                              uint64_t duration_ns, double top_clock_hz, const Readings& earlier);

}  // namespace gpufl::counters
