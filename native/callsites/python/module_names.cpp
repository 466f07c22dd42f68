#include "callsites/python/module_names.h"

#include <algorithm>

#include "callsites/python/cpython/objects.h"

namespace gpufl::python {
namespace {

constexpr size_t max_cached = 4096;

// A module that is not in its root's tree may have been added since, or may belong to no model.
// Finding out takes a pass over the tree, and a program can raise the question at every launch. So
// such passes run up a debt, which each walk pays some of.
constexpr int64_t max_debt = 1 << 18, paid_by_a_walk = 4;
constexpr int64_t cost_of_checking_a_member = 4, cost_of_reading_a_member = 16;

// Asking the kernel takes as long as three walks. So the launches of one call share an answer.
constexpr std::chrono::microseconds confirmed_for{50};

}  // namespace

void ModuleNames::begin_walk(const Layout& layout, Memory& memory) {
  layout_ = &layout;
  memory_ = &memory;
  roots_.clear();
  passed_.clear();
  debt_ = std::max<int64_t>(debt_ - paid_by_a_walk, 0);
  if (generation_ != shared_.generation()) catch_up();
}

void ModuleNames::catch_up() {
  generation_ = shared_.generation();
  std::unordered_map<Address, View> views;
  for (const SharedTrees::Tree& tree : shared_.all()) {
    View& old = views_[tree->root()];
    views[tree->root()] = old.tree == tree ? std::move(old) : View{tree, {}};
  }
  views_ = std::move(views);
  largest_views_.clear();
}

bool ModuleNames::is_module_type(Address type) {
  auto& others = other_module_types_;
  if (!memory_->has_c_string(memory_->read(type + offset::type_name), "Module") ||
      std::find(others.begin(), others.end(), type) != others.end()) {
    return false;
  }
  Memory memory = Memory::checked();
  Evidence unused;
  const Address attributes = memory.read(type + offset::type_dict);
  const Address home = item_of(*layout_, memory, attributes, "__module__", unused);
  if (text_of(*layout_, memory, home) == "torch.nn.modules.module") return true;
  if (others.size() >= 16) others.clear();
  others.push_back(type);
  return false;
}

bool ModuleNames::is_module(Address object) {
  return has_base(*layout_, *memory_, object, [&](Address base) {
    if (!module_type_ && is_module_type(base)) module_type_ = base;
    return base == module_type_;
  });
}

FrameId ModuleNames::call(Address module, StackId caller) {
  caller_ = caller;
  for (const Address outer : passed_) {
    if (outer != module) frame_of(outer);
  }
  passed_.clear();
  return frame_of(module);
}

FrameId ModuleNames::frame_of(Address module) {
  for (Root& root : roots_) {
    if (const auto frame = frame_under(root, module)) return *frame;
  }
  for (Root& root : roots_) {
    if (!refresh(root, module)) continue;
    if (const auto frame = frame_under(root, module)) return *frame;
  }
  if (const auto frame = frame_under_absent_root(module)) return *frame;
  roots_.push_back({module});
  return frame_of_root(module);
}

std::optional<FrameId> ModuleNames::frame_under(Root& root, Address module) {
  if (!root.view) {
    const auto known = views_.find(root.object);
    if (known != views_.end() && known->second.tree->has_root(*memory_)) {
      root.view = &known->second;
    } else {
      read_tree(root);
    }
  }
  const ModuleTree& tree = *root.view->tree;
  const auto index = tree.index_of(module);
  if (!index || !path_holds(root, *index) || !tree.has_class(*memory_, *index)) return std::nullopt;
  root.checked = module;
  return tree.frame_of(*index);
}

std::optional<FrameId> ModuleNames::frame_under_absent_root(Address module) {
  while (View* view = largest_view_with(module)) {
    Root root{view->tree->root(), view, 0, /*is_absent=*/true};
    if (const auto frame = frame_under(root, module)) {
      roots_.push_back(root);
      return frame;
    }
    if (!view->tree->root_is_alive()) {
      shared_.drop(view->tree);
      view->root_is_dead = true;  // It stays until the next walk, since `roots_` may point to it.
      largest_views_.clear();
    } else if (!refresh(root, module) || root.view->tree->index_of(module)) {
      // A model can change between two readings, so this is not tried again in the same walk.
      return frame_under(root, module);
    }
  }
  return std::nullopt;
}

// Returns the largest tree that has the module beneath its root.
ModuleNames::View* ModuleNames::largest_view_with(Address module) {
  if (largest_views_.size() >= max_cached) largest_views_.clear();
  const auto [place, is_new] = largest_views_.try_emplace(module, nullptr);
  View*& largest = place->second;
  if (!is_new) return largest;
  for (auto& [root, view] : views_) {
    if (root == module || view.root_is_dead || !view.tree->index_of(module)) continue;
    if (!largest || view.tree->size() > largest->tree->size()) largest = &view;
  }
  return largest;
}

FrameId ModuleNames::frame_of_root(Address module) {
  if (root_frames_.size() >= max_cached) root_frames_.clear();
  const Address class_name =
      memory_->read(memory_->read(module + offset::type) + offset::type_name);
  const auto [place, is_new] = root_frames_.try_emplace(class_name);
  auto& [name, frame] = place->second;
  if (is_new || !memory_->has_c_string(class_name, name.c_str())) {
    name = memory_->c_string(class_name);
    frame = CallTree::of_process().intern({Frame::Kind::module, name, {}, 0, name});
  }
  return frame;
}

// The links are checked from the root down, since each shows that the next parent is alive.
bool ModuleNames::path_holds(Root& root, uint32_t index) {
  const ModuleTree& tree = *root.view->tree;
  path_.clear();
  for (; index != 0 && tree[index].object != root.checked; index = tree[index].parent) {
    path_.push_back(index);
  }
  View& view = *root.view;
  if (root.is_absent && tree[index].object != root.checked) return absent_path_holds(view);
  return std::all_of(path_.rbegin(), path_.rend(), [&](uint32_t each) {
    return view.link(each).holds(*memory_) || read_link(view, each);
  });
}

// Nothing on the stack keeps this path's objects alive, so only the kernel may read them.
bool ModuleNames::absent_path_holds(View& view) {
  const std::pair call{path_.empty() ? 0 : path_.front(), caller_};
  const Clock::time_point now = Clock::now();
  if (view.confirmed == call && now < view.confirmed_until) return true;
  whole_path_ = view.tree->living_root();
  for (const uint32_t each : path_) whole_path_.add(view.link(each));
  const auto link_holds = [&](uint32_t each) {
    return view.link(each).holds_safely() || read_link(view, each);
  };
  if (!whole_path_.holds_safely() &&
      !(view.tree->root_is_alive() && std::all_of(path_.rbegin(), path_.rend(), link_holds))) {
    return false;
  }
  view.confirmed = call;
  view.confirmed_until = now + confirmed_for;
  return true;
}

bool ModuleNames::read_link(View& view, uint32_t index) {
  auto link = view.tree->read_link(*layout_, index);
  if (link) view.links[index] = std::move(*link);
  return link.has_value();
}

// Reads a tree that could not name the module again, if it has changed. Returns whether it did.
bool ModuleNames::refresh(Root& root, Address module) {
  if (debt_ > max_debt) return false;
  const ModuleTree& tree = *root.view->tree;
  const auto size = static_cast<int64_t>(tree.size());
  debt_ += size * cost_of_checking_a_member;
  if (!tree.index_of(module) && tree.is_current()) return false;
  debt_ += size * cost_of_reading_a_member;
  read_tree(root);
  return true;
}

void ModuleNames::read_tree(Root& root) {
  auto tree = std::make_shared<const ModuleTree>(*layout_, module_type_, root.object);
  root.view = &(views_[root.object] = {tree, {}});
  root.checked = 0;
  largest_views_.clear();
  shared_.add(std::move(tree));
}

}  // namespace gpufl::python
