#include "cupti/counters/metric_sets.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "cupti/counters/metric_lists.h"
#include "host/settings.h"

namespace gpufl {
namespace {

constexpr std::string_view tensor_prefix = "sm__ops_path_tensor_";
constexpr auto tensor_percent_suffix = ".sum.pct_of_peak_sustained_elapsed";
constexpr double least_tensor_percent = 0.1;
constexpr double least_ns_for_stalls = 20'000;
constexpr double most_percent_for_stalls = 60;

bool has(std::string_view name, std::string_view part) { return name.find(part) != name.npos; }

bool is_tensor_share(std::string_view name) {
  return name == metric_lists::hfma2_percent ||
         (name.rfind(tensor_prefix, 0) == 0 && has(name, tensor_percent_suffix));
}

void add_new(MetricNames& names, const MetricNames& added) {
  for (const auto& name : added) {
    if (std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
  }
}

// Returns the chip's counters of tensor operations, the commonest first, so that each operation is
// counted by one of them. Those split by sparsity are the finest, and take the least room.
std::vector<MetricNames> tensor_entries(const MetricCatalog& catalog) {
  const MetricNames all = catalog.base_names(CUPTI_METRIC_TYPE_COUNTER);
  std::vector<std::tuple<bool, bool, size_t, bool, std::string>> ranked;
  for (size_t type = 0; type < metric_lists::tensor_types.size(); ++type) {
    const std::string source = std::string("src_") + metric_lists::tensor_types[type];
    MetricNames by_sparsity, totals;
    for (const auto& name : all) {
      if (name.rfind(tensor_prefix, 0) != 0 || !has(name, source) || has(name, "_realtime"))
        continue;
      (has(name, "_sparsity_") ? by_sparsity : totals).push_back(name);
    }
    for (const auto& name : by_sparsity.empty() ? totals : by_sparsity) {
      // Where a chip has newer instructions than these two, its libraries use the newer ones.
      const bool older = has(name, "op_hmma") || has(name, "op_imma");
      ranked.emplace_back(has(name, "_sparsity_on"), has(name, "dst_fp16"), type, older, name);
    }
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<MetricNames> entries;
  for (const auto& entry : ranked) {
    const auto& name = std::get<std::string>(entry);
    entries.push_back({name + ".sum", name + tensor_percent_suffix});
  }
  return entries;
}

// Fills sets of one pass each. CUPTI alone knows what fits, and takes a few milliseconds to say.
class Packer {
 public:
  struct Packed {
    MetricNames names;
    Schedule schedule;
  };
  // Where metrics may go: into any set or a new one, only into sets that exist, or only into the
  // last set or a new one.
  enum class Room : uint8_t { any, spare, last };

  explicit Packer(const MetricCatalog& catalog) : catalog_(catalog) {}

  // Leaves the metrics out if the chip lacks one, or if they alone need more than one pass.
  void place(MetricNames names, Room room = Room::any) {
    names.erase(std::remove_if(names.begin(), names.end(),
                               [&](const std::string& name) { return is_placed(name); }),
                names.end());
    if (names.empty()) return;
    const size_t first = room == Room::last && !sets.empty() ? sets.size() - 1 : 0;
    for (size_t index = first; index < sets.size(); ++index) {
      if (extend(sets[index], names)) return;
    }
    if (room == Room::spare) return;
    Packed added{{duration_metric, metric_lists::sm_clock}, {}};
    // A metric that does not fit beside the clock is still better measured than left out.
    Packed bare{{duration_metric}, {}};
    if (extend(added, names)) return sets.push_back(std::move(added));
    if (extend(bare, names)) sets.push_back(std::move(bare));
  }

  template <class Entries>
  void place_all(const Entries& entries, Room room = Room::any) {
    for (const char* entry : entries) place(split(entry, ','), room);
  }

  bool is_placed(const std::string& name) const {
    return std::any_of(sets.begin(), sets.end(), [&](const Packed& set) {
      return std::count(set.names.begin(), set.names.end(), name) > 0;
    });
  }

  std::vector<Packed> sets;

 private:
  bool extend(Packed& set, const MetricNames& added) const {
    MetricNames names = set.names;
    add_new(names, added);
    auto schedule = catalog_.schedule(names);
    if (!schedule || schedule->passes != 1) return false;
    set = {std::move(names), std::move(*schedule)};
    return true;
  }

  const MetricCatalog& catalog_;
};

struct Request {
  MetricNames names;
  bool needs_replay = false;
};

Request expand(const MetricCatalog& catalog, const MetricNames& asked) {
  Request request;
  const auto add = [&](const std::string& name) {
    MetricNames alone{duration_metric};
    add_new(alone, {name});
    const auto schedule = catalog.schedule(alone);
    if (!schedule) return false;
    add_new(request.names, {name});
    request.needs_replay |= schedule->passes > 1;
    return true;
  };
  for (const auto& name : asked) {
    if (name == metric_lists::detailed_name) {
      for (const char* member : metric_lists::detailed) add(member);
    } else if (!add(name)) {
      throw Failure(reason::metric_unavailable,
                    catalog.chip() + " has no metric '" + name +
                        "'. `gpufl metrics` lists the names, which need a suffix such as .sum.");
    }
  }
  return request;
}

}  // namespace

void MetricSet::record(const std::vector<double>& values, Readings& readings) const {
  for (size_t index = 0; index < std::min(names_.size(), values.size()); ++index) {
    const std::string& name = names_[index];
    const bool matters = name == duration_metric || name == metric_lists::sm_clock ||
                         name == metric_lists::dram_percent ||
                         name == metric_lists::issue_percent ||
                         name == metric_lists::tensor_percent || is_tensor_share(name);
    if (matters && std::isfinite(values[index])) readings.values[name] = values[index];
  }
  const auto value = [&](const char* name) {
    const auto found = readings.values.find(name);
    return found == readings.values.end() ? 0 : found->second;
  };
  const double tensor = value(metric_lists::tensor_percent);
  const double busiest =
      std::max({tensor, value(metric_lists::dram_percent), value(metric_lists::issue_percent)});
  readings.needs_stalls =
      value(duration_metric) >= least_ns_for_stalls && busiest < most_percent_for_stalls;
  double unexplained = tensor;
  for (const auto& [name, percent] : readings.values) {
    if (is_tensor_share(name)) unexplained -= percent;
  }
  // The values come from different launches, and so never add up exactly.
  readings.needs_tensor_types = unexplained > std::max(least_tensor_percent, tensor / 4);
}

bool MetricSet::is_needed(const Readings& readings) const {
  if (purpose_ == Purpose::every_kernel) return true;
  return purpose_ == Purpose::stalls ? readings.needs_stalls : readings.needs_tensor_types;
}

std::vector<MetricSet> plan_metric_sets(const std::shared_ptr<const MetricCatalog>& catalog,
                                        const MetricNames& asked) {
  const Request request = expand(*catalog, asked);
  std::vector<MetricSet> sets;
  Packer common(*catalog), tensor(*catalog), stalls(*catalog);
  common.place_all(metric_lists::essential);
  if (common.sets.empty()) {
    throw Failure(reason::metric_unavailable, "CUPTI has none of gpufl's metrics for " +
                                                  catalog->chip() + ". Use the kernel pass.");
  }

  // A kernel may run only once, so a replay gives it all that was asked for, and the essentials.
  if (request.needs_replay) {
    MetricNames names = common.sets.front().names;
    add_new(names, request.names);
    auto schedule = catalog->schedule(names);
    if (!schedule) {
      throw Failure(reason::metric_unavailable,
                    "CUPTI cannot measure these metrics together. Give fewer to --metrics.");
    }
    sets.emplace_back(catalog, std::move(names), std::move(*schedule), Purpose::every_kernel);
  }
  for (const auto& name : asked) {
    if (name != metric_lists::detailed_name) common.place({name});
  }

  const auto types = tensor_entries(*catalog);
  common.place_all(metric_lists::arithmetic);
  if (!types.empty()) common.place(types.front());
  common.place({metric_lists::hfma2_percent}, Packer::Room::spare);
  if (!common.is_placed(metric_lists::hfma2_percent)) tensor.place({metric_lists::hfma2_percent});
  // The other types follow the first, so that a kernel with few launches gets its FLOPs.
  const size_t before_tensor = common.sets.size();
  common.place_all(metric_lists::needed);
  common.place_all(metric_lists::spare, Packer::Room::spare);
  for (size_t type = 1; type < types.size(); ++type) {
    if (!common.is_placed(types[type].back())) tensor.place(types[type], Packer::Room::last);
  }

  for (const char* name : metric_lists::stalls) {
    if (!common.is_placed(name)) stalls.place({name});
  }

  const auto keep = [&](Packer& packer, Purpose purpose, size_t begin = 0, size_t end = SIZE_MAX) {
    for (size_t index = begin; index < std::min(end, packer.sets.size()); ++index) {
      auto& [names, schedule] = packer.sets[index];
      sets.emplace_back(catalog, std::move(names), std::move(schedule), purpose);
    }
  };
  keep(common, Purpose::every_kernel, 0, before_tensor);
  keep(tensor, Purpose::tensor_types);
  keep(common, Purpose::every_kernel, before_tensor);
  keep(stalls, Purpose::stalls);
  return sets;
}

}  // namespace gpufl
