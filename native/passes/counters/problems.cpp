#include "passes/counters/problems.h"

#include <algorithm>

#include "callsites/python/triton.h"
#include "passes/counters/peer_kernels.h"

namespace gpufl::counters {
namespace {

// A loop whose shapes never repeat, as in decoding, must reach its steady state too.
constexpr size_t max_shapes_of_a_line = 32, max_configurations = 8;
constexpr size_t max_instances = 1 << 16, max_functions = 1 << 14;

uint64_t mix(uint64_t hash, uint64_t value) {
  return (hash ^ value) * 0x100000001B3 + (hash >> 29);
}

// The layers of a model differ only in their modules' frames.
uint64_t hash_without_modules(StackId stack) {
  const CallTree& tree = CallTree::of_process();
  uint64_t hash = 0;
  while (stack != StackId::empty && stack != StackId::lost) {
    const auto [parent, frame] = tree.node(stack);
    if (tree.frame(frame).kind != Frame::Kind::module) {
      hash = mix(hash + 1, static_cast<uint32_t>(frame));
    }
    stack = parent;
  }
  return hash;
}

}  // namespace

Configuration& Family::with_duration(uint64_t duration_ns) {
  const auto distance = [&](const Configuration& each) {
    return std::max(each.duration_ns, duration_ns) - std::min(each.duration_ns, duration_ns);
  };
  Configuration& first = configurations.front();
  if (first.duration_ns == 0) first.duration_ns = duration_ns;
  Configuration& nearest = *std::min_element(
      configurations.begin(), configurations.end(),
      [&](const auto& one, const auto& other) { return distance(one) < distance(other); });
  if (distance(nearest) <= std::min(nearest.duration_ns, duration_ns) / 4 + 4'000) return nearest;
  if (configurations.size() >= max_configurations) refusal = skip::limit;
  configurations.emplace_back().duration_ns = duration_ns;
  return configurations.back();
}

size_t Problems::Hash::operator()(const InstanceKey& key) const {
  const auto& [function, shape, site, node] = key;
  uint64_t hash = mix(reinterpret_cast<uintptr_t>(function), static_cast<uint32_t>(site));
  for (const uint32_t size : shape) hash = mix(hash, size);
  return mix(hash, node);
}

Problems::Function& Problems::function_of(CUfunction handle) {
  const auto known = handles_.find(handle);
  if (known != handles_.end() && known->second.unloads == unloads_) return *known->second.function;
  const char* name = handle ? Driver::load().function_name(handle) : nullptr;
  if (!name || functions_.size() >= max_functions) name = "(unknown)";
  if (known != handles_.end() && known->second.function->name == name) {
    known->second.unloads = unloads_;
    return *known->second.function;
  }
  if (functions_.size() > max_functions) return functions_.back();
  Function& function = functions_.emplace_back();
  function.name = name;
  function.refused.symbol = writer_.intern(name);
  function.refused.has_function_run = &function.has_run;
  function.all_refused.family = &function.refused;
  function.refused.refusal = waits_for_peer(name)    ? skip::peer
                             : filter_.matches(name) ? skip::limit
                                                     : skip::not_selected;
  function.is_wanted = function.refused.refusal == skip::limit && function.name != "(unknown)";
  handles_[handle] = {&function, unloads_};
  return function;
}

Instance& Problems::instance_of(CUfunction handle, const LaunchShape& shape, StackId site,
                                uint32_t node) {
  Entry* entry = last_ ? last_->next : nullptr;
  if (!entry || std::tie(entry->handle, entry->unloads, entry->site, entry->node, entry->shape) !=
                    std::tie(handle, unloads_, site, node, shape)) {
    Function& function = function_of(handle);
    entry = function.is_wanted ? entry_of(function, shape, site, node) : nullptr;
    if (!entry) return function.all_refused;
    entry->handle = handle;
    entry->unloads = unloads_;
    if (last_) last_->next = entry;
  }
  last_ = entry;
  if (const Entry* next = entry->next) {
    __builtin_prefetch(next);
    __builtin_prefetch(&next->unloads);
    __builtin_prefetch(&next->node);
  }
  return entry->instance;
}

Problems::Entry* Problems::entry_of(Function& function, const LaunchShape& shape, StackId site,
                                    uint32_t node) {
  const InstanceKey key{&function, shape, site, node};
  if (const auto found = instances_.find(key); found != instances_.end()) return &found->second;
  if (instances_.size() >= max_instances) return nullptr;
  auto& by_shape = families_[{&function, hash_without_modules(site)}];
  if (by_shape.size() >= max_shapes_of_a_line && by_shape.count(shape) == 0) return nullptr;
  Family& family = by_shape[shape];
  family.symbol = function.refused.symbol;
  family.has_function_run = &function.has_run;
  family.is_trial = python::is_trial(site) || python::is_in_do_bench(site);
  return &(instances_[key] = {{&family}, nullptr, nullptr, 0, shape, site, node});
}

}  // namespace gpufl::counters
