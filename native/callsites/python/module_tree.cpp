#include "callsites/python/module_tree.h"

#include <algorithm>

#include "callsites/python/cpython/objects.h"

namespace gpufl::python {
namespace {

constexpr size_t max_trees = 256;

struct Child {
  Address object;
  uint32_t parent;
  std::string key;
  Evidence link;
};

// Returns a module's `_modules`, or 0.
Address modules_dict_of(const Layout& layout, Memory& memory, Address module, Evidence& evidence) {
  evidence.read(memory, module + offset::type);
  const Address attributes = dict_of(layout, memory, module, evidence);
  const Address modules = item_of(layout, memory, attributes, "_modules", evidence);
  // A module that is still being built may get one later.
  if (attributes && !modules) evidence.read(memory, attributes + offset::size);
  return modules;
}

// Returns the values of a module's `_modules`, some of which may be None.
std::vector<Child> children_of(const Layout& layout, Memory& memory, Address module, uint32_t index,
                               Evidence& of_tree) {
  Evidence all;
  const Address modules = modules_dict_of(layout, memory, module, all);
  const auto items = slots_of(layout, memory, modules, all);
  const Evidence to_slots = all;
  if (modules) all.read(memory, modules + offset::size);
  std::vector<Child> children;
  for (const DictSlots& slots : items) {
    if (!all.read(memory, slots.value)) continue;
    Evidence link = to_slots;
    const Address object = link.read(memory, slots.value);
    const Address key = link.read(memory, slots.key);
    link.read(memory, key + offset::hash);
    children.push_back({object, index, text_of(layout, memory, key), std::move(link)});
  }
  of_tree.add(all);
  return children;
}

// Notes the name of an object's class, since a new class can take the place of a freed one.
void note_class_name(Memory& memory, Address object, Evidence& evidence) {
  constexpr size_t word = sizeof(uint64_t);
  const Address name =
      evidence.read(memory, memory.read(object + offset::type) + offset::type_name);
  const size_t bytes = memory.c_string(name).size() + 1;
  for (size_t at = 0; at < bytes; at += word) {
    evidence.read(memory, name + at, UINT64_MAX >> 8 * (word - std::min(word, bytes - at)));
  }
}

}  // namespace

// The search is depth first, so a module with several parents gets the path that PyTorch gives it.
ModuleTree::ModuleTree(const Layout& layout, Address module_type, Address root) {
  Memory memory = Memory::checked();
  root_marks_.read(memory, root + offset::type);
  dict_of(layout, memory, root, root_marks_);
  living_root_ = root_marks_;
  note_class_name(memory, root, living_root_);
  const auto is_module_type = [&](Address type) { return type == module_type; };
  std::vector<Child> waiting{{root, 0, "", {}}};
  while (!waiting.empty() && size() < max_members) {
    Child next = std::move(waiting.back());
    waiting.pop_back();
    const auto index = static_cast<uint32_t>(size());
    if (index > 0 && !has_base(layout, memory, next.object, is_module_type)) continue;
    if (!indices_.emplace(next.object, index).second) continue;
    Member& member = members_.emplace_back();
    member.object = next.object;
    member.parent = next.parent;
    member.key = std::move(next.key);
    member.link = std::move(next.link);
    member.type = memory.read(member.object + offset::type);
    member.type_name = memory.read(member.type + offset::type_name);
    member.class_name = memory.c_string(member.type_name);
    auto children = children_of(layout, memory, member.object, index, shape_);
    std::move(children.rbegin(), children.rend(), std::back_inserter(waiting));
  }
}

FrameId ModuleTree::frame_of(uint32_t index) const {
  const Member& member = members_[index];
  if (const FrameId known = member.frame; known != FrameId::lost) return known;
  std::string path;
  for (; index != 0; index = members_[index].parent) path.insert(0, "." + members_[index].key);
  path.insert(0, members_[0].class_name);
  return member.frame =
             CallTree::of_process().intern({Frame::Kind::module, path, {}, 0, member.class_name});
}

std::optional<Evidence> ModuleTree::read_link(const Layout& layout, uint32_t index) const {
  const Member& member = members_[index];
  Memory memory = Memory::checked();
  Evidence link;
  const Address modules = modules_dict_of(layout, memory, members_[member.parent].object, link);
  if (item_of(layout, memory, modules, member.key, link) != member.object) return std::nullopt;
  return link;
}

void SharedTrees::add(Tree tree) {
  const std::lock_guard lock(mutex_);
  const auto is_outdated = [&](const Tree& each) {
    return each->root() == tree->root() || !each->root_is_alive();
  };
  trees_.erase(std::remove_if(trees_.begin(), trees_.end(), is_outdated), trees_.end());
  // When room runs short the small trees go, since they are quick to read again.
  std::sort(trees_.begin(), trees_.end(),
            [](const Tree& one, const Tree& other) { return one->size() > other->size(); });
  size_t members = tree->size();
  for (const Tree& each : trees_) members += each->size();
  for (; trees_.size() >= max_trees || members > ModuleTree::max_members; trees_.pop_back()) {
    members -= trees_.back()->size();
  }
  trees_.push_back(std::move(tree));
  ++generation_;
}

void SharedTrees::drop(const Tree& tree) {
  const std::lock_guard lock(mutex_);
  trees_.erase(std::remove(trees_.begin(), trees_.end(), tree), trees_.end());
  ++generation_;
}

std::vector<SharedTrees::Tree> SharedTrees::all() const {
  const std::lock_guard lock(mutex_);
  return trees_;
}

}  // namespace gpufl::python
