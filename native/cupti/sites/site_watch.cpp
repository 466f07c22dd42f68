#include "cupti/sites/site_watch.h"

#include <algorithm>
#include <utility>

#include "callsites/call_site.h"
#include "callsites/nccl/calls.h"
#include "callsites/python/reloads.h"
#include "cupti/driver/driver.h"
#include "cupti/sites/child_graphs.h"
#include "cupti/sites/graph_sites.h"

namespace gpufl {
namespace {

using Kind = DriverCall::Kind;

// The ids of the launches that are kept must lie close enough for is_earlier.
constexpr uint32_t max_id_distance = 1U << 30;

// The correlation id of the last launch whose stack this thread has taken.
thread_local uint32_t last_noted_id = 0;
thread_local StackId last_noted_site = StackId::empty;
// Whether this thread is instantiating a graph. The nodes that it makes there are only clones.
thread_local bool instantiating = false;
// The graph of this thread's last clone, and whether the instantiation has cloned into several.
thread_local uint32_t graph_of_last_clone = 0;
thread_local bool has_inner_graphs = false;

// The callback's own field for the type is always 0. The types up to the fill are the kernel and
// the copy.
bool is_work(CUgraphNode node) {
  CUgraphNodeType type{};
  return !Driver::load().cuGraphNodeGetType(node, &type) && type <= CU_GRAPH_NODE_TYPE_MEMSET;
}

}  // namespace

SiteWatch::SiteWatch(const Cupti& cupti, std::shared_ptr<Writer> writer,
                     std::shared_ptr<const CorrelationIds> ids, const Limits& limits,
                     bool operators)
    : cupti_(cupti),
      writer_(std::move(writer)),
      ids_(std::move(ids)),
      max_launches_(limits.launches),
      operators_(operators),
      frames_(std::make_shared<FrameRows>(*writer_, limits.frame_bytes)) {}

// CUPTI counts from 1 again, so a new launch can get the id of one that left no record.
void SiteWatch::on_cupti_detached() {
  gather_launches();
  const std::lock_guard lock(launches_mutex_);
  launches_.clear();
}

void SiteWatch::set_tracing(bool on) {
  const std::lock_guard lock(following_mutex_);
  tracing_ = on;
  follow_locked();
}

void SiteWatch::end() {
  const std::lock_guard lock(following_mutex_);
  tracing_ = false;
  stream_captures_ = 0;
  follow_locked();
  ended_ = true;
}

// A graph that is captured between two windows may be replayed in the next.
void SiteWatch::count_stream_capture(int change) {
  const std::lock_guard lock(following_mutex_);
  stream_captures_ = std::max(stream_captures_ + change, 0);
  follow_locked();
}

void SiteWatch::follow_locked() const {
  const bool on = tracing_ || stream_captures_ > 0;
  if (!ended_) follow_call_sites({on, on && operators_});
}

void SiteWatch::tick() {
  gather_launches();
  poll_call_sites();
  for (const std::string& file : python::take_reloaded_files()) frames_->note_file_again(file);
  for (const std::string& gap : CallTree::of_process().gaps()) writer_->note_caution_once(gap);
}

void SiteWatch::on_driver_call(const DriverCall& call) {
  if (submits_work(call.kind)) {
    on_submission(call);
    if (operators_ && call.succeeded) note_work_launched();
  }
  if (call.kind == Kind::graph_instantiate) {
    instantiating = !call.returned;
    if (call.succeeded && has_inner_graphs) on_graph_instantiated(call);
    graph_of_last_clone = 0;
    has_inner_graphs = false;
  }
  if (call.kind == Kind::begin_capture && call.succeeded) count_stream_capture(1);
  if (call.kind == Kind::end_capture && call.returned) count_stream_capture(-1);
  if (call.kind == Kind::graph_update && call.succeeded && !call.node) on_graph_updated(call);
}

// The stack is taken on entry, since the record may be delivered before the call returns. But a
// launch can wait at the gate while a window opens, and is then noted on its return.
void SiteWatch::on_submission(const DriverCall& call) {
  if (!tracing_ || (call.returned && last_noted_id == call.correlation_id)) return;
  last_noted_id = call.correlation_id;
  const Launch launch{ids_->unique(call.correlation_id), current_call_site()};
  last_noted_site = launch.site;
  if (launch.site == StackId::empty) return;
  fresh_.with_own([&](std::vector<Launch>& fresh) { fresh.push_back(launch); });
}

StackId SiteWatch::site_of_open_call(const DriverCall& call) {
  return last_noted_id == call.correlation_id ? last_noted_site : StackId::empty;
}

void SiteWatch::on_node_set(CUgraphNode node, bool is_new) {
  uint64_t id = 0;
  if (!is_new || instantiating || cupti_.cuptiGetGraphNodeId(node, &id)) return;
  const StackId caller = current_call_site();
  const StackId site = nccl::Calls::of_process().with_operations(caller);
  GraphSites::of_process().add_node(id, site);
  // Its frame tells readers that NCCL's call went into a graph, even if the node gets no record.
  if (site != caller) frames_->id_of(site);
  // Between windows, no callback reports the call that made the node.
  if (operators_ && is_work(node)) note_work_launched();
}

void SiteWatch::on_node_cloned(CUgraphNode node, CUgraphNode original) {
  uint64_t id = 0, original_id = 0;
  if (cupti_.cuptiGetGraphNodeId(node, &id) || cupti_.cuptiGetGraphNodeId(original, &original_id)) {
    return;
  }
  GraphSites::of_process().clone_node(id, original_id);
  has_inner_graphs |= graph_of_last_clone != 0 && graph_of_last_clone != graph_of(id);
  graph_of_last_clone = graph_of(id);
}

void SiteWatch::on_graph_instantiated(const DriverCall& call) const {
  uint32_t executable = 0;
  if (cupti_.cuptiGetGraphExecId(call.executable, &executable)) return;
  GraphSites::of_process().append_nodes(executable, nodes_of_child_graphs(cupti_, call.graph));
}

void SiteWatch::on_graph_updated(const DriverCall& call) const {
  uint32_t executable = 0, source = 0;
  if (cupti_.cuptiGetGraphExecId(call.executable, &executable)) return;
  cupti_.cuptiGetGraphId(call.graph, &source);
  GraphSites::of_process().update(executable, source, call.correlation_id);
}

void SiteWatch::gather_launches() {
  const auto by_id = [](const Launch& one, const Launch& other) {
    return is_earlier(one.correlation_id, other.correlation_id);
  };
  const std::lock_guard lock(launches_mutex_);
  std::vector<Launch> gathered;
  fresh_.for_each([&](std::vector<Launch>& fresh) {
    gathered.insert(gathered.end(), fresh.begin(), fresh.end());
    fresh.clear();
  });
  if (gathered.empty()) return;
  // One thread's launches are in order already.
  if (!std::is_sorted(gathered.begin(), gathered.end(), by_id)) {
    std::sort(gathered.begin(), gathered.end(), by_id);
  }
  const uint32_t newest = gathered.back().correlation_id;
  const auto is_distant = [&](const Launch& launch) {
    return launch.correlation_id - newest + max_id_distance > 2 * max_id_distance;
  };
  while (!launches_.empty() &&
         (launches_.size() + gathered.size() > max_launches_ || is_distant(launches_.front()))) {
    launches_.pop_front();
  }
  // A thread may have been overtaken between getting its id and noting its launch.
  const auto in_order = std::upper_bound(launches_.begin(), launches_.end(), gathered[0], by_id);
  const auto first = in_order - launches_.begin(), middle = launches_.end() - launches_.begin();
  launches_.insert(launches_.end(), gathered.begin(), gathered.end());
  if (first < middle) std::sort(launches_.begin() + first, launches_.end(), by_id);
}

StackId SiteWatch::site_of_launch(uint32_t correlation_id) {
  const std::lock_guard lock(launches_mutex_);
  const auto is_at = [&](size_t index) {
    return index < launches_.size() && launches_[index].correlation_id == correlation_id;
  };
  // Records mostly come in the order of their launches.
  if (!is_at(last_found_)) ++last_found_;
  if (!is_at(last_found_)) {
    const auto found = std::partition_point(launches_.begin(), launches_.end(), [&](auto launch) {
      return is_earlier(launch.correlation_id, correlation_id);
    });
    last_found_ = static_cast<size_t>(found - launches_.begin());
  }
  return is_at(last_found_) ? launches_[last_found_].site : StackId::empty;
}

// A node that was made unseen belongs to the line that replayed its graph.
uint32_t SiteWatch::site_of_work(uint32_t cupti_correlation_id, uint64_t node_id) {
  StackId site = StackId::empty;
  if (node_id != 0) site = GraphSites::of_process().site_of(node_id, cupti_correlation_id);
  if (site == StackId::empty) site = site_of_launch(ids_->unique(cupti_correlation_id));
  return frames_->id_of(site);
}

}  // namespace gpufl
