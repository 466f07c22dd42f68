#include "callsites/native/native_stack.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "callsites/native/mapped_object.h"
#include "callsites/native/unwind_rule.h"
#include "host/own_memory.h"
#include "host/per_process.h"

namespace gpufl {
namespace {

using Base = UnwindRule::Base;

constexpr size_t max_depth = 1024;
// These bound the memory to about 10 MiB.
constexpr size_t max_sites = 1 << 16, max_objects = 1024;

constexpr auto too_deep = "Some stacks lack their outer frames, since they are over 1,024 deep.";
constexpr auto too_much_code =
    "Some work has no stack, since the program launches from too many places. Record a part of it.";
constexpr auto no_tables =
    "Some work has no stack, since the code that launched it has no unwind tables. Compile it with "
    "-fasynchronous-unwind-tables.";

// All that a walk needs to know about one return address. It never changes.
struct Site {
  uintptr_t pc;
  const MappedObject* object;
  UnwindRule rule;
  std::optional<FrameId> frame;
};

// The return addresses that the process has met. Finding one again usually takes no lock.
class Sites {
 public:
  // `checked` is an object that is known to be loaded. Returns null if there is no more room.
  const Site* find(uintptr_t pc, const MappedObject* checked) {
    std::atomic<const Site*>& slot = recent_[pc * 0x9E3779B97F4A7C15 >> (64 - slot_bits)];
    const Site* site = slot.load(std::memory_order_acquire);
    if (site && site->pc == pc && (site->object == checked || site->object->still_holds(pc - 1))) {
      return site;
    }
    site = learn(pc);
    slot.store(site, std::memory_order_release);
    return site;
  }

 private:
  static constexpr int slot_bits = 14;

  // A call can be a function's last instruction, so all that is looked up is the byte before `pc`.
  [[gnu::noinline]] const Site* learn(uintptr_t pc) {
    const std::lock_guard lock(mutex_);
    const MappedObject* object = object_with(pc - 1);
    if (!object) return nullptr;
    if (const auto known = all_.find({pc, object}); known != all_.end()) return &known->second;
    if (all_.size() == max_sites) return nullptr;
    Site site{pc, object, {}, {}};
    site.rule = find_unwind_rule(pc - 1, object->unwind_index, object->readable).value_or(site.rule);
    const uintptr_t offset = pc - object->bias;
    if (!object->is_ours && !object->path.empty() && offset <= UINT32_MAX) {
      site.frame = CallTree::of_process().intern(
          {Frame::Kind::native, {}, object->path, static_cast<uint32_t>(offset), object->build_id});
    }
    return &all_.emplace(std::pair(pc, object), site).first->second;
  }

  const MappedObject* object_with(uintptr_t instruction) {
    for (const MappedObject& object : objects_) {
      if (instruction - object.code.first < object.code.size && object.still_holds(instruction)) {
        return &object;
      }
    }
    if (objects_.size() == max_objects) return nullptr;
    return &objects_.emplace_back(MappedObject::around(instruction));
  }

  std::array<std::atomic<const Site*>, 1 << slot_bits> recent_{};
  std::mutex mutex_;
  std::map<std::pair<uintptr_t, const MappedObject*>, Site> all_;
  std::deque<MappedObject> objects_;
};

AddressRange stack_of_thread() {
  // With no limit on its size, the main thread's stack is said to reach down to the heap.
  constexpr size_t max_bytes = 64 << 20;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  const size_t trusted = std::min(bytes, max_bytes);
  return {reinterpret_cast<uintptr_t>(lowest) + bytes - trusted, trusted};
}

// The registers of one frame after another, from the inside out. An unknown value is 0.
class Walk {
 public:
  Walk(uintptr_t pc, uintptr_t sp, uintptr_t fp) : pc_(pc), sp_(sp), fp_(fp) {
    static thread_local const AddressRange stack = stack_of_thread();
    if (sp - stack.first < stack.size) in_use_ = {sp, stack.first + stack.size - sp};
  }

  uintptr_t pc() const { return pc_; }

  // Moves to the caller's frame, and returns whether there is one.
  bool step(const UnwindRule& rule) {
    uintptr_t cfa = address_of(rule.cfa, 0);
    if (rule.cfa_is_stored) cfa = load(cfa);
    // Only a signal's handler can be on another stack than its caller.
    if (cfa <= sp_ && !rule.is_signal_frame) return false;
    const uintptr_t pc = load(address_of(rule.saved_pc, cfa));
    if (rule.saved_fp.base != Base::unchanged) fp_ = load(address_of(rule.saved_fp, cfa));
    sp_ = cfa;
    // An interrupted instruction is given the address that it would return to if it were a call.
    pc_ = pc + rule.is_signal_frame;
    return pc != 0;
  }

 private:
  uintptr_t address_of(UnwindRule::Place place, uintptr_t cfa) const {
    uintptr_t base = 0;
    if (place.base == Base::cfa) base = cfa;
    if (place.base == Base::sp) base = sp_;
    if (place.base == Base::fp) base = fp_;
    return base == 0 ? 0 : base + static_cast<uintptr_t>(place.offset);
  }

  [[gnu::no_sanitize("address", "thread")]] uintptr_t load(uintptr_t address) {
    if (address == 0 || address % sizeof address != 0) return 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (address - in_use_.first < in_use_.size) return *reinterpret_cast<uintptr_t*>(address);
    return load_from_elsewhere(address);
  }

  // Nothing says where the stack of a fiber or a signal handler ends, so the kernel reads that.
  [[gnu::noinline]] uintptr_t load_from_elsewhere(uintptr_t address) {
    const uintptr_t first = address / sizeof copy_ * sizeof copy_;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* source = reinterpret_cast<const void*>(first);
    if (first != copied_from_ && !read_own_memory(source, copy_.data(), sizeof copy_)) return 0;
    copied_from_ = first;
    return copy_[(address - first) / sizeof address];
  }

  uintptr_t pc_, sp_, fp_;
  AddressRange in_use_;
  uintptr_t copied_from_ = 1;
  std::array<uintptr_t, 256> copy_;
};

}  // namespace

[[gnu::noinline]] StackId native_stack() {
  CallTree& tree = CallTree::of_process();
#if defined(__x86_64__)
  // Asking for the frame's address gives this function a frame pointer.
  const auto* own = static_cast<const uintptr_t*>(__builtin_frame_address(0));
  Walk walk(own[1], reinterpret_cast<uintptr_t>(own + 2), own[0]);
#else
  Walk walk(0, 0, 0);
#endif
  Sites& sites = per_process<Sites>();
  std::array<FrameId, max_depth> frames;
  size_t depth = 0;
  const MappedObject* checked = nullptr;
  for (size_t steps = 0; steps < 2 * max_depth; ++steps) {
    const Site* site = sites.find(walk.pc(), checked);
    if (!site) {
      tree.note_gap(too_much_code);
      return StackId::empty;
    }
    checked = site->object;
    if (site->frame && depth == max_depth) {
      tree.note_gap(too_deep);
      break;
    }
    if (site->frame) frames[depth++] = *site->frame;
    if (!walk.step(site->rule)) break;
  }
  if (depth == 0) tree.note_gap(no_tables);
  StackId stack = StackId::empty;
  while (depth > 0) stack = tree.extend(stack, frames[--depth]);
  return stack;
}

}  // namespace gpufl
