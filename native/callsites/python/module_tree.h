// The nn.Modules beneath one root, as `root.named_modules()` would list them.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "callsites/python/cpython/layout.h"
#include "callsites/python/cpython/memory.h"
#include "callsites/tree/call_tree.h"

namespace gpufl::python {

// Returns whether an object's class, or one that it derives from, passes the test.
template <class Test>
bool has_base(const Layout& layout, Memory& memory, Address object, Test test) {
  const Address bases = memory.read(memory.read(object + offset::type) + offset::type_mro);
  // The most general classes come last, and nn.Module is one of them.
  for (size_t at = bases ? memory.read<uint16_t>(bases + offset::size) : 0; at-- > 0;) {
    if (test(memory.read(bases + layout.tuple_items + at * sizeof(Address)))) return true;
  }
  return false;
}

// It holds no reference to any module, so all that it says must be checked against the evidence
// before it is believed. It never changes, and threads share it.
class ModuleTree {
 public:
  static constexpr size_t max_members = 1 << 17;

  struct Member {
    Address object = 0;
    uint32_t parent = 0;  // The root is member 0, and a parent comes before its children.
    Address type = 0, type_name = 0;
    std::string key, class_name;
    Evidence link;  // It leads from the parent to this module.
    mutable std::atomic<FrameId> frame{FrameId::lost};
  };

  // Reads the `_modules` dictionaries through the kernel, from the root down.
  ModuleTree(const Layout& layout, Address module_type, Address root);

  Address root() const { return members_[0].object; }
  size_t size() const { return members_.size(); }
  const Member& operator[](uint32_t index) const { return members_[index]; }
  std::optional<uint32_t> index_of(Address object) const {
    const auto found = indices_.find(object);
    return found == indices_.end() ? std::nullopt : std::optional(found->second);
  }
  FrameId frame_of(uint32_t index) const;

  // Returns whether a member, which must be alive, still has its class.
  bool has_class(Memory& memory, uint32_t index) const {
    const Member& member = members_[index];
    return memory.read(member.object + offset::type) == member.type &&
           memory.read(member.type + offset::type_name) == member.type_name &&
           memory.has_c_string(member.type_name, member.class_name.c_str());
  }
  // Returns whether the live object at the root's address is still the root.
  bool has_root(Memory& memory) const { return root_marks_.holds(memory) && has_class(memory, 0); }
  // This shows that the root has not been freed, and is for Evidence::holds_safely().
  const Evidence& living_root() const { return living_root_; }
  bool root_is_alive() const { return living_root_.holds_safely(); }
  // Returns whether no module has been added, removed or replaced.
  bool is_current() const { return shape_.holds_safely(); }
  // Returns new evidence for a member's link, if its parent still has it under the same key. The
  // old evidence also fails when one of the parent's dictionaries has merely been resized.
  std::optional<Evidence> read_link(const Layout& layout, uint32_t index) const;

 private:
  // The root's class and dictionary. Freed memory can keep the first, but Python clears the second.
  Evidence root_marks_, living_root_;
  Evidence shape_;  // It leads from each member to all of its children.
  std::deque<Member> members_;
  std::unordered_map<Address, uint32_t> indices_;
};

// The trees that any thread has read. With them, a thread that sees only an inner module, as when
// autograd recomputes a checkpoint, can give its whole path. Thread-safe.
class SharedTrees {
 public:
  using Tree = std::shared_ptr<const ModuleTree>;

  // Replaces the root's earlier tree, and drops those of dead roots.
  void add(Tree tree);
  void drop(const Tree& tree);
  std::vector<Tree> all() const;
  // It counts the changes, and takes no lock.
  uint64_t generation() const { return generation_; }

 private:
  mutable std::mutex mutex_;
  std::vector<Tree> trees_;
  std::atomic<uint64_t> generation_{0};
};

}  // namespace gpufl::python
