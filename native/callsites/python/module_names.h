#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "callsites/python/module_tree.h"
#include "host/clock.h"
#include "host/per_process.h"

namespace gpufl::python {

// Names the nn.Modules that a walk meets, from the outermost frame inwards. A module's root is the
// outermost module on the stack that contains it, or else the largest live model that has been seen
// to, or else the module itself. Not thread-safe.
class ModuleNames {
 public:
  void begin_walk(const Layout& layout, Memory& memory);

  // The object must be alive.
  bool is_module(Address object);
  // Notes a module in one of whose other methods the thread is, such as `generate`.
  void pass(Address module) { passed_.push_back(module); }
  // Returns the frame for a call of the module, which has the stack `caller` outside it.
  FrameId call(Address module, StackId caller);

 private:
  // A shared tree, with the links that this walker has had to read again.
  struct View {
    SharedTrees::Tree tree;
    std::unordered_map<uint32_t, Evidence> links;
    bool root_is_dead = false;
    // The last call whose path from an absent root was found to hold, and how long that counts.
    std::pair<uint32_t, StackId> confirmed{0, StackId::lost};
    Clock::time_point confirmed_until = Clock::time_point::min();

    const Evidence& link(uint32_t index) const {
      const auto found = links.empty() ? links.end() : links.find(index);
      return found == links.end() ? (*tree)[index].link : found->second;
    }
  };
  struct Root {
    Address object;
    View* view = nullptr;  // It is looked for only when a module inside the root needs a name.
    Address checked = 0;   // The last member whose path was found to hold.
    // It is not on the stack, so another thread may free it at any moment.
    bool is_absent = false;
  };

  void catch_up();
  bool is_module_type(Address type);
  FrameId frame_of(Address module);
  std::optional<FrameId> frame_under(Root& root, Address module);
  std::optional<FrameId> frame_under_absent_root(Address module);
  FrameId frame_of_root(Address module);
  bool path_holds(Root& root, uint32_t index);
  bool absent_path_holds(View& view);
  bool read_link(View& view, uint32_t index);
  bool refresh(Root& root, Address module);
  void read_tree(Root& root);
  View* largest_view_with(Address module);

  SharedTrees& shared_ = per_process<SharedTrees>();
  uint64_t generation_ = 0;
  std::unordered_map<Address, View> views_;  // by root
  std::unordered_map<Address, View*> largest_views_;
  std::unordered_map<Address, std::pair<std::string, FrameId>> root_frames_;  // by class
  Address module_type_ = 0;
  std::vector<Address> other_module_types_;  // Other libraries have a class `Module` too.
  int64_t debt_ = 0;

  // These describe the current walk.
  const Layout* layout_ = nullptr;
  Memory* memory_ = nullptr;
  std::vector<Root> roots_;
  std::vector<Address> passed_;
  StackId caller_ = StackId::empty;
  std::vector<uint32_t> path_;  // From the inside out.
  Evidence whole_path_;
};

}  // namespace gpufl::python
