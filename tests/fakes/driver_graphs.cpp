// The stand-in driver's graphs. Each is a plain list of nodes, which run in that order.
//
//   FAKE_TRANSFER_KERNELS=1   a graph's copies and fills run as the driver's own kernels
//   FAKE_NO_EDGES=1           a graph says that its nodes do not depend on each other
#include <utility>

#include "driver_parts.h"

using namespace fake;

namespace {

void run_as_kernel(Work& work) {
  static auto* code = new CUmod_st{0, ""};
  const char* name = work.kind == CUPTI_ACTIVITY_KIND_MEMSET ? "memset32" : "memcpy32_post";
  work.function = new CUfunc_st{name, false, false, code, name};
  work.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
}

CUgraph clone_graph(CUgraph graph);

CUgraphNode clone_node(CUgraphNode original, uint32_t graph, size_t index) {
  CUgraphNode_st copy = *original;
  if (copy.child) copy.child = clone_graph(copy.child);
  copy.original = original;
  CUgraphNode clone = make_node(copy, graph, index);
  if (const Hooks* hooks = driver().hooks) {
    hooks->node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, clone, original);
  }
  return clone;
}

CUgraph clone_graph(CUgraph graph) {
  auto* clone = new CUgraph_st{{}, false, ++driver().ids};
  for (CUgraphNode node : graph->nodes) {
    clone->nodes.push_back(clone_node(node, clone->id, clone->nodes.size()));
  }
  return clone;
}

// The nodes of a child graph run under the ids after the executable graph's own, with no callback.
void add_to_run(CUgraphExec executable, CUgraphNode node, uint32_t& next_index) {
  if (!node->child) {
    if (!node->work.function && !node->host.fn && setting("FAKE_TRANSFER_KERNELS", 0))
      run_as_kernel(node->work);
    return executable->nodes.push_back(node);
  }
  for (CUgraphNode inner : node->child->nodes) {
    inner->work.graph = executable->id;
    inner->work.node = next_index++;
    add_to_run(executable, inner, next_index);
  }
}

void set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& kernel) {
  node->work.function = kernel.func;
  node->work.grid[0] = kernel.gridDimX;
}

CUresult update(CUgraphExec executable, CUgraph graph) {
  if (graph->nodes.size() != executable->nodes.size()) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  for (size_t at = 0; at < graph->nodes.size(); ++at) {
    Work& work = executable->nodes[at]->work;
    const Work before = std::exchange(work, graph->nodes[at]->work);
    work.graph = before.graph, work.node = before.node;
    if (const Hooks* hooks = driver().hooks) {
      hooks->node(CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS, executable->nodes[at], nullptr);
    }
  }
  return CUDA_SUCCESS;
}

CUresult instantiate(CUgraphExec* made, CUgraph graph, uint64_t flags) {
  const Hooks* hooks = driver().hooks;
  CUgraph clone = clone_graph(graph);
  *made = new CUgraphExec_st{{}, clone->id, hooks && hooks->counts(current()), flags};
  (*made)->is_ready_for_graph_trace = hooks && hooks->traces_replays();
  auto next_index = static_cast<uint32_t>(clone->nodes.size());
  for (CUgraphNode node : clone->nodes) add_to_run(*made, node, next_index);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  ENTER();
  return give(graph, new CUgraph_st{{}, false, ++driver().ids});
}
CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph child) {
  ENTER();
  graph->nodes.push_back(make_node({{}, 0, clone_graph(child)}, graph->id, graph->nodes.size()));
  return give(node, graph->nodes.back());
}
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) {
  ENTER();
  return node->child ? give(child, node->child) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long flags) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuGraphInstantiateWithFlags), cuGraphInstantiateWithFlags_params{made, graph},
                [&](uint32_t) { return instantiate(made, graph, flags); });
}
CUresult cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t* flags) {
  ENTER();
  return give(flags, executable->flags);
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo*) {
  ENTER_WITH_CONTEXT();
  return traced(CBID(cuGraphExecUpdate_v2), cuGraphExecUpdate_v2_params{executable, graph},
                [&](uint32_t) { return update(executable, graph); });
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode original,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  ENTER_WITH_CONTEXT();
  const cuGraphExecKernelNodeSetParams_v2_params params{executable, original, kernel};
  return traced(CBID(cuGraphExecKernelNodeSetParams_v2), params, [&](uint32_t) {
    CUgraphNode node = executable->nodes.at(static_cast<uint32_t>(original->id));
    set_kernel(node, *kernel);
    if (const Hooks* hooks = driver().hooks) {
      hooks->node(CUPTI_CBID_RESOURCE_GRAPH_NODE_SET_PARAMS, node, nullptr);
    }
    return CUDA_SUCCESS;
  });
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  ENTER();
  set_kernel(node, *kernel);
  return CUDA_SUCCESS;
}
// The graph must consist of this one child.
CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode original,
                                            CUgraph child) {
  ENTER_WITH_CONTEXT();
  const cuGraphExecChildGraphNodeSetParams_params params{executable, original, child};
  return traced(CBID(cuGraphExecChildGraphNodeSetParams), params,
                [&](uint32_t) { return update(executable, child); });
}
CUresult cuGraphNodeFindInClone(CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  ENTER();
  for (CUgraphNode node : clone->nodes) {
    if (node->original == original) return give(found, node);
  }
  return CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER_WITH_CONTEXT();
  // The driver reads the arguments back after the callback, unless FAKE_KEEPS_ARGUMENTS is set.
  cuGraphLaunch_params params{executable, stream};
  return traced(CBID(cuGraphLaunch), params, [&](uint32_t id) {
    if (!setting("FAKE_KEEPS_ARGUMENTS", 0)) executable = params.hGraph;
    Work whole{CUPTI_ACTIVITY_KIND_GRAPH_TRACE, current(), id_of(stream), id, executable->id};
    whole.start = std::max(now(), busy_until(stream));
    for (CUgraphNode node : executable->nodes) {
      if (node->host.fn) node->host.fn(node->host.userData);
      if (node->host.fn || !node->enabled) continue;
      if (executable->patchable && node->work.function) prepare(node->work.function);
      submit(node->work, stream, id);
    }
    whole.end = std::max(whole.start, busy_until(stream));
    if (whole.end >= current()->faults_at) whole.end = UINT64_MAX;
    if (const Hooks* hooks = driver().hooks; hooks && hooks->traces_replays()) {
      if (!executable->is_ready_for_graph_trace) misuse("GRAPH_TRACE met an older graph: a crash");
      hooks->replay(whole);
    }
    return CUDA_SUCCESS;
  });
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  ENTER();
  if (nodes) std::copy_n(graph->nodes.begin(), std::min(*count, graph->nodes.size()), nodes);
  return give(count, graph->nodes.size());
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  ENTER();
  if (node->child) return give(type, CU_GRAPH_NODE_TYPE_GRAPH);
  if (node->host.fn) return give(type, CU_GRAPH_NODE_TYPE_HOST);
  if (node->work.kind == CUPTI_ACTIVITY_KIND_MEMSET) return give(type, CU_GRAPH_NODE_TYPE_MEMSET);
  return give(type, node->work.function ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_MEMCPY);
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  ENTER();
  const Work& work = node->work;
  node->argument = &node->work.duration;
  return give(params, CUDA_KERNEL_NODE_PARAMS{work.function, work.grid[0], work.grid[1],
                                              work.grid[2], work.block[0], work.block[1],
                                              work.block[2], work.shared, &node->argument});
}
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id,
                                       CUkernelNodeAttrValue* value) {
  ENTER();
  const unsigned* cluster = node->work.cluster;
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    value->clusterDim = {cluster[0], cluster[1], cluster[2]};
  return CUDA_SUCCESS;
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* params) {
  ENTER();
  params->srcMemoryType = params->dstMemoryType = CU_MEMORYTYPE_DEVICE;
  return give(&params->WidthInBytes, node->work.bytes);
}
// Only gpufl calls this form, for a copy node.
CUresult cuMemcpyAsync(CUdeviceptr, CUdeviceptr, size_t bytes, CUstream stream) {
  ENTER_WITH_CONTEXT();
  Work work{CUPTI_ACTIVITY_KIND_MEMCPY};
  work.value = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  work.bytes = bytes;
  return traced(CBID(cuMemcpyAsync), 0, [&](uint32_t id) { return submit(work, stream, id); });
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* params) {
  ENTER();
  return give(params, CUDA_MEMSET_NODE_PARAMS{0, 0, node->work.value, 1, node->work.bytes, 1});
}
CUresult cuGraphAddHostNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                            const CUDA_HOST_NODE_PARAMS* host) {
  ENTER();
  graph->nodes.push_back(make_node({{}, 0, nullptr, *host}, graph->id, graph->nodes.size()));
  return give(node, graph->nodes.back());
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData*,
                         size_t* count) {
  ENTER();
  *count = setting("FAKE_NO_EDGES", 0) ? 0 : std::max<size_t>(graph->nodes.size(), 1) - 1;
  if (from) std::copy_n(graph->nodes.begin(), *count, from);
  if (to) std::copy_n(graph->nodes.begin() + 1, *count, to);
  return CUDA_SUCCESS;
}
CUresult cuGraphClone(CUgraph* clone, CUgraph graph) {
  ENTER();
  return give(clone, clone_graph(graph));
}
CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned enabled) {
  ENTER();
  return traced(
      CBID(cuGraphNodeSetEnabled), cuGraphNodeSetEnabled_params{executable, node, enabled},
      [&](uint32_t) { return give(&executable->nodes.at(node->work.node)->enabled, enabled); });
}

}  // extern "C"
