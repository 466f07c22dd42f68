#include "callsites/torch/operators/open_operators.h"

#include <pthread.h>

#include <new>

namespace gpufl::torch {
namespace {

constexpr size_t most_known_stacks = 1 << 16;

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
  call.inputs.copy_from(api, call.name, api.inputs(record));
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
  if (depth_ == 0) return outer;
  CallTree& tree = CallTree::of_process();
  if (tree_ != &tree || stacks_.size() >= most_known_stacks) stacks_.clear();
  tree_ = &tree;
  const uint64_t hash = hash_with(outer);
  if (const auto known = stacks_.find(hash); known != stacks_.end()) return known->second;
  StackId stack = outer;
  for (size_t at = 0; at < depth_; ++at) {
    const Call& call = calls_[at];
    const std::string detail = call.inputs.text();
    stack =
        tree.extend(stack, Frame{Frame::Kind::operation, call.name, {}, 0, detail, !call.has_work});
  }
  return stacks_[hash] = stack;
}

// A new stack has the hash of a known one with a chance of at most 1 in 10^14.
uint64_t OpenOperators::hash_with(StackId outer) const {
  auto hash = static_cast<uint64_t>(outer);
  const auto add = [&](uint64_t part) { hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15 + part; };
  for (size_t at = 0; at < depth_; ++at) {
    // The name's text counts, since a library of operators can be unloaded.
    add(std::hash<std::string_view>()(calls_[at].name));
    add(std::hash<std::string_view>()(calls_[at].inputs.bytes()));
    add(calls_[at].has_work);
  }
  return hash;
}

}  // namespace gpufl::torch
