#include "callsites/tree/call_tree.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>

#include "host/per_process.h"

namespace gpufl {
namespace {

// These bound the memory to about 24 MiB. A large model's training step takes 50,000 nodes.
constexpr uint32_t max_nodes = 1 << 19;
constexpr int slot_bits = 20;
constexpr size_t max_frame_bytes = 16 << 20;
// Samples add up to 3 MiB. Each may take a share of the nodes that are left, within these bounds.
constexpr uint32_t max_sample_nodes = 1 << 16, share_of_a_sample = 1024;
constexpr uint32_t least_new_nodes = 2, most_new_nodes = 32;
constexpr size_t max_sample_frame_bytes = 5 << 19;
constexpr size_t bytes_beside_a_text = 96, bytes_of_a_frame = 160;
constexpr size_t max_gaps = 16;

// Stands for an operator for which there was no room. Unlike a lost frame, it can be left out.
constexpr auto omitted = static_cast<FrameId>(UINT32_MAX - 1);

constexpr auto too_many_stacks =
    "Some work has no stack, since the program has too many distinct ones. Record a part of it.";
constexpr auto too_many_operators =
    "Some work has no operator, since the program has too many distinct shapes. Record a part of "
    "it.";

template <class T>
T* zeroed(size_t count) {
  if (void* memory = std::calloc(count, sizeof(T))) return static_cast<T*>(memory);
  throw std::bad_alloc();
}

size_t room_for(const Frame& frame, size_t most) {
  return frame.is_optional() ? most / 4 * 3 : most;
}

}  // namespace

CallTree& CallTree::of_process() { return per_process<CallTree>(); }

CallTree::CallTree()
    : nodes_(zeroed<Node>(max_nodes + max_sample_nodes)),
      slots_(zeroed<std::atomic<uint32_t>>(1 << slot_bits)) {}

void CallTree::Free::operator()(void* memory) const { std::free(memory); }

FrameId CallTree::intern(const Frame& frame, Room room) {
  Frame kept = frame;
  const std::array texts{&kept.name, &kept.file, &kept.detail};
  const std::lock_guard lock(mutex_);
  const bool is_sampled = room == Room::samples;
  size_t& bytes = is_sampled ? sample_frame_bytes_ : frame_bytes_;
  const bool has_room =
      bytes < (is_sampled ? max_sample_frame_bytes : room_for(frame, max_frame_bytes));
  std::array<uint32_t, 6> numbers{static_cast<uint32_t>(frame.kind), frame.line, frame.begins_call};
  for (size_t at = 0; at < texts.size(); ++at) {
    std::string_view& text = *texts[at] = texts[at]->substr(0, max_text_bytes);
    if (has_room) text = keep(text, bytes);
    const auto known = text_ids_.find(text);
    numbers[3 + at] = known == text_ids_.end() ? UINT32_MAX : known->second;
  }
  std::string key(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  if (const auto known = frame_ids_.find(key); known != frame_ids_.end()) return known->second;
  if (!has_room) {
    if (is_sampled) return FrameId::lost;
    const bool optional = frame.is_optional();
    note_gap_locked(optional ? too_many_operators : too_many_stacks);
    return optional ? omitted : FrameId::lost;
  }
  const auto id = static_cast<FrameId>(frames_.size());
  frames_.push_back(kept);
  frame_ids_.emplace(std::move(key), id);
  bytes += bytes_of_a_frame;
  return id;
}

std::string_view CallTree::keep(std::string_view text, size_t& bytes) {
  if (const auto known = text_ids_.find(text); known != text_ids_.end()) return known->first;
  bytes += text.size() + bytes_beside_a_text;
  const auto id = static_cast<uint32_t>(texts_.size());
  return text_ids_.emplace(texts_.emplace_back(text), id).first->first;
}

// Returns the slot of the hash table that holds the node's number, or else the free one for it.
std::atomic<uint32_t>& CallTree::slot_of(Node wanted) const {
  const uint64_t key =
      uint64_t{static_cast<uint32_t>(wanted.parent)} << 32 | static_cast<uint32_t>(wanted.frame);
  for (uint64_t at = key * 0x9E3779B97F4A7C15 >> (64 - slot_bits);; ++at) {
    std::atomic<uint32_t>& slot = slots_[at % (1 << slot_bits)];
    const uint32_t number = slot.load(std::memory_order_acquire);
    if (number == 0) return slot;
    if (nodes_[number].parent == wanted.parent && nodes_[number].frame == wanted.frame) return slot;
  }
}

StackId CallTree::extend(StackId outer, FrameId frame) {
  if (frame == omitted) return outer;
  if (outer == StackId::lost || frame == FrameId::lost) return StackId::lost;
  // A loop asks for its nodes in the order in which it made them. Trying the next one first spares
  // most looks at the hash table, each of which misses the processor's caches.
  thread_local uint32_t last_found = 0;
  const uint32_t count = node_count_.load(std::memory_order_acquire);
  for (const uint32_t next : {last_found + 1, static_cast<uint32_t>(outer) + 1}) {
    if (next < count && nodes_[next].parent == outer && nodes_[next].frame == frame) {
      return static_cast<StackId>(last_found = next);
    }
  }
  const StackId found = find_or_add({outer, frame});
  last_found = found == StackId::lost ? 0 : static_cast<uint32_t>(found);
  return found;
}

StackId CallTree::find_or_add(Node wanted) {
  const auto [outer, frame] = wanted;
  // Another thread may fill a free slot with another node at any moment, hence the second test.
  const uint32_t seen = slot_of(wanted).load(std::memory_order_acquire);
  if (seen != 0 && nodes_[seen].parent == outer && nodes_[seen].frame == frame) {
    return static_cast<StackId>(seen);
  }
  const std::lock_guard lock(mutex_);
  std::atomic<uint32_t>& slot = slot_of(wanted);
  if (slot != 0) return static_cast<StackId>(slot.load());
  if (const Frame& added = frames_[static_cast<size_t>(frame)];
      node_count_ - sample_nodes_ >= room_for(added, max_nodes)) {
    const bool optional = added.is_optional();
    note_gap_locked(optional ? too_many_operators : too_many_stacks);
    return optional ? outer : StackId::lost;
  }
  return add_node(slot, wanted);
}

std::pair<StackId, bool> CallTree::stack_of_sample(const std::vector<FrameId>& frames) {
  const std::lock_guard lock(mutex_);
  const uint32_t left = max_sample_nodes - sample_nodes_;
  const uint32_t allowed = std::clamp(left / share_of_a_sample, least_new_nodes, most_new_nodes);
  const uint32_t limit = sample_nodes_ + std::min(allowed, left);
  StackId stack = StackId::empty;
  for (const FrameId frame : frames) {
    std::atomic<uint32_t>& slot = slot_of({stack, frame});
    if (slot == 0) {
      if (sample_nodes_ == limit) return {stack, false};
      ++sample_nodes_;
      add_node(slot, {stack, frame});
    }
    stack = static_cast<StackId>(slot.load());
  }
  return {stack, true};
}

StackId CallTree::add_node(std::atomic<uint32_t>& slot, Node node) {
  const uint32_t number = node_count_;
  nodes_[number] = node;
  node_count_.store(number + 1, std::memory_order_release);
  slot.store(number, std::memory_order_release);
  return static_cast<StackId>(number);
}

Frame CallTree::frame(FrameId id) const {
  const std::lock_guard lock(mutex_);
  return frames_.at(static_cast<size_t>(id));
}

void CallTree::note_gap(const std::string& text) {
  const std::lock_guard lock(mutex_);
  note_gap_locked(text);
}

void CallTree::note_gap_locked(const std::string& text) {
  if (gaps_.size() < max_gaps && std::find(gaps_.begin(), gaps_.end(), text) == gaps_.end()) {
    gaps_.push_back(text);
  }
}

std::vector<std::string> CallTree::gaps() const {
  const std::lock_guard lock(mutex_);
  return gaps_;
}

}  // namespace gpufl
