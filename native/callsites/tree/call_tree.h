#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gpufl {

// One level of a stack. docs/format.md says what the fields of each kind hold.
struct Frame {
  enum class Kind : uint8_t { python, native, compiled, module, operation, backward, collective };

  Kind kind = Kind::python;
  // Without their braces, GCC warns of each field that an initializer leaves out.
  // NOLINTBEGIN(readability-redundant-member-init)
  std::string_view name{}, file{};
  uint32_t line = 0;
  std::string_view detail{};
  // NOLINTEND(readability-redundant-member-init)
  bool begins_call = false;  // The work is the first that this call of an operator has launched.

  // These come in endless variety, and a stack is still of use without them.
  bool is_optional() const { return kind == Kind::operation || kind == Kind::collective; }
};

// Stands for a Frame that has been interned. `lost` is one for which there was no room.
enum class FrameId : uint32_t { lost = UINT32_MAX };
// Stands for a whole stack. `lost` is one for which there was no room, as are all that extend it.
enum class StackId : uint32_t { empty = 0, lost = UINT32_MAX };

// What a frame is stored for. Samples see far more code than launches do, so they have their own
// room, and can take none of the launches'.
enum class Room : uint8_t { launches, samples };

// Every stack that the process has launched work from, with what they share stored once. It
// outlives the captures, since a graph may be replayed in a later one than it was built in.
// Thread-safe, and extending a stack in a way that was seen before takes no lock.
class CallTree {
 public:
  static constexpr size_t max_text_bytes = 4096;  // A frame's longer texts are cut.

  struct Node {
    StackId parent;
    FrameId frame;
  };

  static CallTree& of_process();
  CallTree();

  // Copies the frame's texts. It takes a lock and hashes them, so callers keep the result.
  FrameId intern(const Frame& frame, Room room = Room::launches);
  // Returns the stack with one more frame at its inner end. Operators can have endless shapes, so
  // they are the first to be refused when room runs short, and the result is then `outer` itself.
  StackId extend(StackId outer, FrameId frame);
  StackId extend(StackId outer, const Frame& frame) { return extend(outer, intern(frame)); }
  // Returns the stack of a sample's frames, which are given from the root, and whether it has them
  // all. A sample may add only a few, so that a compiler's endless stacks leave room for those that
  // recur, which grow with each sample.
  std::pair<StackId, bool> stack_of_sample(const std::vector<FrameId>& frames);

  // The stack must be neither empty nor lost. The frame's texts are never freed.
  Node node(StackId stack) const { return nodes_[static_cast<size_t>(stack)]; }
  Frame frame(FrameId id) const;

  // Says why some stacks are missing or partial. Each capture shows each distinct text once.
  void note_gap(const std::string& text);
  std::vector<std::string> gaps() const;

 private:
  struct Free {
    void operator()(void* memory) const;
  };

  std::atomic<uint32_t>& slot_of(Node wanted) const;
  StackId find_or_add(Node wanted);
  StackId add_node(std::atomic<uint32_t>& slot, Node node);
  std::string_view keep(std::string_view text, size_t& bytes);
  void note_gap_locked(const std::string& text);

  // These two have their final size from the start, so that they can be read without the lock. The
  // pages that are never touched take no memory.
  const std::unique_ptr<Node[], Free> nodes_;
  const std::unique_ptr<std::atomic<uint32_t>[], Free> slots_;

  std::atomic<uint32_t> node_count_{1};  // It grows under the lock, after the node is written.

  mutable std::mutex mutex_;
  uint32_t sample_nodes_ = 0;
  std::vector<Frame> frames_;
  std::unordered_map<std::string, FrameId> frame_ids_;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, uint32_t> text_ids_;
  size_t frame_bytes_ = 0, sample_frame_bytes_ = 0;
  std::vector<std::string> gaps_;
};

}  // namespace gpufl
