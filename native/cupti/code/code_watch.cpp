#include "cupti/code/code_watch.h"

#include <utility>

#include "cupti/code/cubin_symbols.h"

namespace gpufl {
namespace {

using Kind = DriverCall::Kind;

// The callback that reports a launch's module stays on for this many ticks after a new kernel.
constexpr int ticks_of_module_use = 3;

// The launch that this thread is inside, if its name was noted.
struct NamedLaunch {
  uint32_t correlation_id;
  bool began_traced;
};
thread_local NamedLaunch open_launch;

}  // namespace

CodeWatch::CodeWatch(const Cupti& cupti, std::shared_ptr<Writer> writer, bool late)
    : cupti_(cupti),
      driver_(Driver::load()),
      writer_(std::move(writer)),
      missed_loads_(late),
      naming_(late && cupti.keeps_stale_names()) {
  if (naming_) names_.add_unloaded_earlier(overwritten_cached_names());
}

void CodeWatch::follow(std::shared_ptr<CallbackSwitches> switches) {
  following_ = switches != nullptr;
  if (switches && naming_) switches->watch_names();
  const std::lock_guard lock(mutex_);
  switches_ = std::move(switches);
}

std::shared_ptr<CallbackSwitches> CodeWatch::switches() const {
  const std::lock_guard lock(mutex_);
  return switches_;
}

void CodeWatch::before_detaching() {
  // An unload is assumed, since the host goes on building graphs unwatched if CUPTI stays attached.
  after_unload();
  follow(nullptr);
}

void CodeWatch::on_cupti_detached() {
  missed_loads_ = true;
  modules_used_.for_each([](auto& known) { known.clear(); });
  functions_.for_each([](auto& names) { names.clear(); });
}

void CodeWatch::on_driver_call(const DriverCall& call) {
  if (call.kind == Kind::launch && !call.returned) return before_launch(call);
  if (call.kind == Kind::launch) {
    if (!call.succeeded || !(open_launch.began_traced || tracing_)) forget_open_launch();
    open_launch = {};
  }
  if (call.kind == Kind::graph_launch) names_.add_replay(call.correlation_id);
  if (call.kind == Kind::graph_update && naming_ && !cupti_.reports_node_updates()) {
    names_.distrust_nodes();
  }
  if (call.kind == Kind::managed_allocation && call.succeeded) note_managed_memory(*writer_);
}

void CodeWatch::before_launch(const DriverCall& call) {
  open_launch = {};
  if (!naming_ && !missed_loads_) return;
  const auto name = name_of(call.function);
  if (!name || !naming_) return;
  names_.add_launch(call.correlation_id, *name);
  open_launch = {call.correlation_id, tracing_};
}

void CodeWatch::forget_open_launch() {
  if (open_launch.correlation_id != 0) names_.forget_launch(open_launch.correlation_id);
  open_launch = {};
}

std::optional<StringId> CodeWatch::name_of(CUfunction function) {
  const auto known = functions_.with_own([&](const auto& names) {
    const auto found = names.find(function);
    return found == names.end() ? std::nullopt : std::optional(found->second);
  });
  if (known) return known;
  const char* text = function ? driver_.function_name(function) : nullptr;
  if (!text) return std::nullopt;
  if (naming_) remember_cached_name(text);
  // A module that is older than the capture is reported only at its launches. That callback slows
  // every launch, so it is on only while new kernels turn up.
  if (const auto source = missed_loads_ ? switches() : nullptr) {
    const std::lock_guard lock(module_use_mutex_);
    module_use_ticks_ = ticks_of_module_use;
    source->watch_module_use(true);
  }
  const StringId name = writer_->intern(text);
  functions_.with_own([&](auto& names) { names.emplace(function, name); });
  return name;
}

void CodeWatch::tick() {
  const auto source = switches();
  const std::lock_guard lock(module_use_mutex_);
  if (module_use_ticks_ == 0) return;
  --module_use_ticks_;
  if (module_use_ticks_ == 0 && source) source->watch_module_use(false);
}

void CodeWatch::on_module_used(const Module& module) {
  if (!missed_loads_) return;
  const bool fresh =
      modules_used_.with(module.id, [&](auto& known) { return known.insert(module.id).second; });
  if (fresh) on_module_loaded(module);
}

void CodeWatch::on_module_loaded(const Module& module) {
  const CubinSymbols symbols = read_symbols(module.cubin);
  if (symbols.has_managed_variables) note_managed_memory(*writer_);
  const std::lock_guard lock(mutex_);
  for (const std::string_view name : symbols.functions) {
    if (name.substr(0, 3) == "mem") named_like_copies_.emplace(name);
  }
  for (const std::string_view name : symbols.device_launchers) {
    device_launchers_.insert(writer_->intern(name));
    has_launchers_ = true;
  }
}

void CodeWatch::on_module_unloading(const Module& module) {
  if (cupti_.keeps_stale_names()) names_.add_unloaded(read_symbols(module.cubin).functions);
  after_unload();
}

void CodeWatch::after_unload() {
  functions_.for_each([](auto& names) { names.clear(); });  // The driver will reuse these handles.
  if (!cupti_.keeps_stale_names() || naming_.exchange(true)) return;
  if (const auto source = switches()) source->watch_names();
}

void CodeWatch::on_node_set(CUgraphNode node, bool is_new) {
  if (!naming_) return;
  // A launch that makes a node has gone into a stream capture, and gets no record.
  forget_open_launch();
  CUgraphNodeType type{};
  CUDA_KERNEL_NODE_PARAMS kernel{};
  uint64_t id = 0;
  if (driver_.cuGraphNodeGetType(node, &type) || type != CU_GRAPH_NODE_TYPE_KERNEL ||
      driver_.cuGraphKernelNodeGetParams(node, &kernel) || cupti_.cuptiGetGraphNodeId(node, &id)) {
    return;
  }
  const auto name = name_of(function_of(kernel));
  if (!name) return;
  names_.set_node(id, *name,
                  {kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, kernel.blockDimX,
                   kernel.blockDimY, kernel.blockDimZ},
                  is_new);
}

void CodeWatch::on_node_ending(CUgraphNode node) {
  uint64_t id = 0;
  if (cupti_.cuptiGetGraphNodeId(node, &id) == CUPTI_SUCCESS) names_.end_node(id);
}

bool CodeWatch::take_device_launcher(StringId kernel) {
  if (!has_launchers_) return false;
  const std::lock_guard lock(mutex_);
  return device_launchers_.count(kernel) > 0 && launchers_taken_.insert(kernel).second;
}

bool CodeWatch::defines(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  return named_like_copies_.count(name) > 0;
}

}  // namespace gpufl
