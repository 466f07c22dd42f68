#include "cupti/callbacks/driver_calls.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gpufl {
namespace {

using Kind = DriverCall::Kind;

template <class Params>
void read_launch(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const Params*>(arguments);
  call.function = params.f;
  call.stream = params.hStream;
  call.shape = shape_of(params);
  call.warps = warps_of(params.gridDimX, params.gridDimY, params.gridDimZ, params.blockDimX,
                        params.blockDimY, params.blockDimZ);
}

void read_launch_ex(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuLaunchKernelEx_params*>(arguments);
  if (!params.config) return;
  const CUlaunchConfig& config = *params.config;
  call.function = params.f;
  call.stream = config.hStream;
  call.shape = shape_of(config);
  call.warps = warps_of(config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX,
                        config.blockDimY, config.blockDimZ);
}

void read_graph_launch(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphLaunch_params*>(arguments);
  call.executable = params.hGraph;
  call.executable_argument = const_cast<CUgraphExec*>(&params.hGraph);
  call.stream = params.hStream;
}

// Every form of cuGraphInstantiate begins with these two parameters.
void read_instantiate(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphInstantiateWithFlags_params*>(arguments);
  call.graph = params.hGraph;
  if (call.succeeded) call.executable = *params.phGraphExec;
}

// Both forms of cuGraphExecUpdate begin with these two parameters.
void read_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecUpdate_v2_params*>(arguments);
  call.graph = params.hGraph;
}

template <class Kernel>
void read_node(const Kernel& kernel, DriverCall& call) {
  call.function = kernel.func;
  call.warps = warps_of(kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ, kernel.blockDimX,
                        kernel.blockDimY, kernel.blockDimZ);
}

// The first form's parameters are the beginning of the second's, and always have a `func`.
void read_kernel_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecKernelNodeSetParams_v2_params*>(arguments);
  if (!call.succeeded) return;
  call.node = params.hNode;
  read_node(*params.nodeParams, call);
  if (!call.function) call.function = function_of(*params.nodeParams);
}

void read_kernel_update_v2(const void* arguments, DriverCall& call) {
  read_kernel_update(arguments, call);
  call.kernel = static_cast<const cuGraphExecKernelNodeSetParams_v2_params*>(arguments)->nodeParams;
}

void read_copy_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecMemcpyNodeSetParams_params*>(arguments);
  call.node = params.hNode;
  call.copy = params.copyParams;
}

void read_fill_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecMemsetNodeSetParams_params*>(arguments);
  call.node = params.hNode;
  call.fill = params.memsetParams;
}

void read_node_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecNodeSetParams_params*>(arguments);
  if (!call.succeeded) return;
  call.node = params.hNode;
  const CUgraphNodeParams& node = *params.nodeParams;
  if (node.type == CU_GRAPH_NODE_TYPE_GRAPH) call.graph = node.graph.graph;
  if (node.type != CU_GRAPH_NODE_TYPE_KERNEL) return;
  read_node(node.kernel, call);
  if (!call.function) call.function = reinterpret_cast<CUfunction>(node.kernel.kern);
}

void read_child_update(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphExecChildGraphNodeSetParams_params*>(arguments);
  call.node = params.hNode;
  call.graph = params.childGraph;
}

void read_enabling(const void* arguments, DriverCall& call) {
  const auto& params = *static_cast<const cuGraphNodeSetEnabled_params*>(arguments);
  call.node = params.hNode;
  call.enabled = params.isEnabled != 0;
}

// Every form of cuModuleLoad begins with this parameter.
void read_load(const void* arguments, DriverCall& call) {
  if (call.succeeded) call.module = *static_cast<const cuModuleLoad_params*>(arguments)->module;
}

// Every form of cuEventRecord begins with the event.
void read_event(const void* arguments, DriverCall& call) {
  call.event = static_cast<const cuEventRecord_params*>(arguments)->hEvent;
}

struct WatchedCall {
  CUpti_CallbackId id;
  Kind kind;
  void (*read)(const void*, DriverCall&);
  bool per_thread_stream;
};

#define CALL(name, kind, read) \
  WatchedCall { CUPTI_DRIVER_TRACE_CBID_##name, Kind::kind, read, false }
#define CALL_AND_PTSZ(name, kind, read)                           \
  CALL(name, kind, read), WatchedCall {                           \
    CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, Kind::kind, read, true \
  }

constexpr std::array watched_calls{
    CALL_AND_PTSZ(cuLaunchKernel, launch, read_launch<cuLaunchKernel_params>),
    CALL_AND_PTSZ(cuLaunchKernelEx, launch, read_launch_ex),
    CALL_AND_PTSZ(cuLaunchCooperativeKernel, launch, read_launch<cuLaunchCooperativeKernel_params>),
    CALL_AND_PTSZ(cuGraphLaunch, graph_launch, read_graph_launch),
    CALL(cuGraphInstantiate_v2, graph_instantiate, read_instantiate),
    CALL(cuGraphInstantiateWithFlags, graph_instantiate, read_instantiate),
    CALL_AND_PTSZ(cuGraphInstantiateWithParams, graph_instantiate, read_instantiate),
    CALL_AND_PTSZ(cuStreamBeginCapture_v2, begin_capture, nullptr),
    CALL_AND_PTSZ(cuStreamBeginCaptureToGraph, begin_capture, nullptr),
    CALL_AND_PTSZ(cuStreamEndCapture, end_capture, nullptr),
    CALL(cuGraphExecUpdate, graph_update, read_update),
    CALL(cuGraphExecUpdate_v2, graph_update, read_update),
    CALL(cuGraphExecDestroy, graph_destroy, nullptr),
    CALL(cuGraphExecNodeSetParams, graph_update, read_node_update),
    CALL(cuGraphExecKernelNodeSetParams, graph_update, read_kernel_update),
    CALL(cuGraphExecKernelNodeSetParams_v2, graph_update, read_kernel_update_v2),
    CALL(cuGraphExecMemcpyNodeSetParams, graph_edit, read_copy_update),
    CALL(cuGraphExecMemsetNodeSetParams, graph_edit, read_fill_update),
    CALL(cuGraphExecChildGraphNodeSetParams, graph_update, read_child_update),
    CALL(cuGraphNodeSetEnabled, graph_update, read_enabling),
    CALL_AND_PTSZ(cuEventRecord, event_record, read_event),
    CALL_AND_PTSZ(cuEventRecordWithFlags, event_record, read_event),
    CALL(cuEventElapsedTime, event_time, nullptr),
    CALL(cuEventElapsedTime_v2, event_time, nullptr),
    CALL(cuMemAllocManaged, managed_allocation, nullptr),
    CALL(cuModuleLoad, module_load, read_load),
    CALL(cuModuleLoadData, module_load, read_load),
    CALL(cuModuleLoadDataEx, module_load, read_load),
    CALL(cuModuleLoadFatBinary, module_load, read_load),
    CALL(cuModuleUnload, module_unload, nullptr),
    CALL(cuLibraryUnload, library_unload, nullptr),
    CALL(cuProfilerStart, profiler_start, nullptr),
    CALL(cuProfilerStop, profiler_stop, nullptr),
};

// Copies and fills are recognized by name, since they have over a hundred forms. So are the edits
// of a graph, since each new kind of node brings one, and none may be missed.
std::optional<Kind> kind_by_name(const char* name) {
  const auto starts_with = [&](std::string_view start) {
    return name && std::strncmp(name, start.data(), start.size()) == 0;
  };
  if (starts_with("cuMemcpy") || starts_with("cuMemset")) return Kind::transfer;
  const bool edits = starts_with("cuGraphNodeSetEnabled") ||
                     (starts_with("cuGraphExec") && !std::strstr(name, "Get"));
  return edits ? std::optional(Kind::graph_edit) : std::nullopt;
}

bool changes_graph(Kind kind) {
  return kind == Kind::graph_update || kind == Kind::graph_edit || kind == Kind::graph_destroy;
}

}  // namespace

std::optional<DriverCall> read_call(CUpti_CallbackId id, const CUpti_CallbackData& data) {
  const auto* watched = std::find_if(watched_calls.begin(), watched_calls.end(),
                                     [&](const WatchedCall& call) { return call.id == id; });
  const bool returned = data.callbackSite == CUPTI_API_EXIT;
  const bool listed = watched != watched_calls.end();
  const auto kind = listed ? watched->kind : kind_by_name(data.functionName);
  // The call is large, so it is filled where the caller will find it.
  std::optional<DriverCall> found;
  if (!kind) return found;
  DriverCall& call = found.emplace();
  call.kind = *kind;
  call.context = data.context;
  call.correlation_id = data.correlationId;
  call.returned = returned;
  if (returned) call.result = static_cast<CUresult*>(data.functionReturnValue);
  call.succeeded = returned && *call.result == CUDA_SUCCESS;
  // All of those calls have the graph as their first parameter.
  if (changes_graph(*kind)) call.executable = *static_cast<const CUgraphExec*>(data.functionParams);
  if (!listed) return found;
  if (watched->read) watched->read(data.functionParams, call);
  if (watched->per_thread_stream && !call.stream) call.stream = CU_STREAM_PER_THREAD;
  return found;
}

std::vector<CUpti_CallbackId> callback_ids(const Cupti& cupti, Kind kind) {
  std::vector<CUpti_CallbackId> ids;
  for (const auto& call : watched_calls) {
    if (call.kind == kind) ids.push_back(call.id);
  }
  if (kind != Kind::transfer && kind != Kind::graph_edit) return ids;
  // A later CUPTI knows more calls than our headers do.
  for (CUpti_CallbackId id = 1; id < 2 * CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
    const char* name = nullptr;
    cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name);
    if (kind_by_name(name) == kind) ids.push_back(id);
  }
  return ids;
}

}  // namespace gpufl
