#include "callsites/torch/operators/open_operators.h"

#include <pthread.h>

#include <new>

namespace gpufl::torch {
namespace {

constexpr size_t most_known_frames = 8192;

// Operators still run after the main thread's thread_local objects have been destroyed, so this has
// no destructor. A pthread key frees it, when any other thread ends.
thread_local OpenOperators* open_operators = nullptr;

void forget(void* operators) {
  open_operators = nullptr;
  delete static_cast<OpenOperators*>(operators);
}

}  // namespace

OpenOperators* OpenOperators::of_thread(bool create) noexcept {
  if (open_operators || !create) return open_operators;
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, forget) == 0;
  if (!has_key) return nullptr;
  open_operators = new (std::nothrow) OpenOperators;
  pthread_setspecific(key, open_operators);
  return open_operators;
}

void OpenOperators::enter(const Api& api, const RecordFunction& record) noexcept {
  if (depth_ == calls_.size()) return;
  Call& call = calls_[depth_];
  call.record = &record;
  call.name = api.name(&record);
  call.has_work = false;
  call.inputs.copy_from(api, record);
  ++depth_;
}

// A record that was never entered is not found. Coroutines that switch stacks inside an operator
// can end one that is not the innermost, and those inside it are then forgotten too.
void OpenOperators::leave(const RecordFunction& record) noexcept {
  for (size_t at = depth_; at-- > 0;) {
    if (calls_[at].record != &record) continue;
    depth_ = at;
    return;
  }
}

void OpenOperators::note_work() noexcept {
  for (size_t at = 0; at < depth_; ++at) calls_[at].has_work = true;
}

StackId OpenOperators::appended_to(StackId outer) {
  CallTree& tree = CallTree::of_process();
  if (tree_ != &tree || frames_.size() >= most_known_frames) frames_.clear();
  tree_ = &tree;
  for (size_t at = 0; at < depth_; ++at) outer = tree.extend(outer, frame_of(calls_[at]));
  return outer;
}

FrameId OpenOperators::frame_of(const Call& call) {
  key_.assign(call.name).append({'\0', call.has_work ? '1' : '0'}).append(call.inputs.bytes());
  if (const auto known = frames_.find(key_); known != frames_.end()) return known->second;
  const std::string detail = call.inputs.text();
  const FrameId id =
      tree_->intern({Frame::Kind::operation, call.name, {}, 0, detail, !call.has_work});
  return frames_.emplace(key_, id).first->second;
}

}  // namespace gpufl::torch
