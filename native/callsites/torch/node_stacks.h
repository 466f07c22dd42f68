#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "callsites/tree/call_tree.h"

namespace gpufl {

// PyTorch numbers its threads, and each thread numbers the autograd nodes that it makes.
struct NodeNumber {
  uint64_t thread, sequence;
};

// The stack that made each of the last million autograd nodes, in about 4 MiB. A node can outlive
// its thread, as under DataParallel, so the threads share one table. Thread-safe.
class NodeStacks {
 public:
  void note(NodeNumber node, StackId stack) {
    const std::lock_guard lock(mutex_);
    const auto [block, is_new] = blocks_.try_emplace(key_of(node));
    block->second[node.sequence % block_nodes] = stack;
    if (!is_new) return;
    oldest_first_.push_back(block->first);
    if (oldest_first_.size() <= max_blocks) return;
    blocks_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }

  // Returns the empty stack for a node that was made unseen, or too long ago.
  StackId find(NodeNumber node) const {
    const std::lock_guard lock(mutex_);
    const auto block = blocks_.find(key_of(node));
    return block == blocks_.end() ? StackId::empty : block->second[node.sequence % block_nodes];
  }

 private:
  static constexpr size_t block_nodes = 256, max_blocks = 4096;
  using Key = std::pair<uint64_t, uint64_t>;

  static Key key_of(NodeNumber node) { return {node.thread, node.sequence / block_nodes}; }

  mutable std::mutex mutex_;
  std::map<Key, std::array<StackId, block_nodes>> blocks_;
  std::deque<Key> oldest_first_;
};

}  // namespace gpufl
