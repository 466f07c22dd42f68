#include "callsites/samples/remote_stack.h"

#include <algorithm>

#include "callsites/python/raw_frame.h"
#include "callsites/python/walker.h"

namespace gpufl::python {
namespace {

using Chain = RemoteStacks::Chain;
using Link = RemoteStacks::Link;

constexpr int max_tries = 8;

bool is_same_call(const Link& one, const Link& other) {
  return one.frame == other.frame && one.code == other.code;
}

bool is_same_place(const Link& one, const Link& other) {
  return is_same_call(one, other) && one.instruction == other.instruction;
}

bool is_same(const Chain& one, const Chain& other) {
  return std::equal(one.begin(), one.end(), other.begin(), other.end(), is_same_place);
}

// Returns how many outer frames the chains share. The last of those may have moved on.
size_t shared_frames(const Chain& one, const Chain& other) {
  const auto [at, there] =
      std::mismatch(one.begin(), one.end(), other.begin(), other.end(), is_same_place);
  const bool moved_on = at != one.end() && there != other.end() && is_same_call(*at, *there);
  return static_cast<size_t>(at - one.begin()) + moved_on;
}

// Returns false if the chain does not lead to an outermost frame.
bool try_chain(const Layout& layout, const RemoteStacks::Target& target, Chain& chain) {
  Memory memory = Memory::checked();
  chain.clear();
  if (memory.read<pthread_t>(target.state + layout.thread.id) != target.id) return true;
  Address frame = memory.read(frame_slot_of(layout, memory, target.state));
  for (size_t left = Walker::max_depth; frame && left > 0; --left) {
    if (const uint8_t owner = owner_of(layout, memory, frame); owner < first_shim_owner) {
      const Address code = memory.read(frame + layout.frame.code) & ~tag_bits;
      chain.push_back({frame, code, instruction_of(layout, memory, frame, code), owner});
    }
    frame = memory.read(frame + layout.frame.previous);
  }
  std::reverse(chain.begin(), chain.end());
  return !frame && !memory.has_failed();
}

// Reads the chain into `chain`, and returns how many frames it shares with `earlier`. A frame that
// has just returned can look like an outermost one, so a chain that shares none is read again.
size_t read_again(const Layout& layout, const RemoteStacks::Target& target, const Chain& earlier,
                  Chain& chain) {
  for (int tries = 0; tries < max_tries; ++tries) {
    if (!try_chain(layout, target, chain)) continue;
    if (const size_t shared = shared_frames(earlier, chain)) return shared;
  }
  return 0;
}

}  // namespace

// Fills `frames_` for the first `count` links, and returns how many of them make sense.
size_t RemoteStacks::name_frames(const Interpreter& python, size_t count) {
  Memory memory = Memory::checked();
  codes_.begin_walk();
  frames_.clear();
  for (const Link& link : chain_) {
    Code* code =
        frames_.size() < count ? codes_.find(python, memory, link.frame, link.code) : nullptr;
    if (!code || !lies_in_code(python.layout, memory, link.code, link.instruction)) break;
    const bool hidden = link.owner != generator_owner && link.instruction < code->first_traceable;
    const FrameId frame =
        hidden ? FrameId::lost : code->frame_at(tree_, link.instruction, Room::samples);
    if (!hidden && frame == FrameId::lost) break;
    frames_.push_back(frame);
  }
  return frames_.size();
}

void RemoteStacks::read(const Interpreter& python, Target& target) {
  size_t count = 0;
  for (int tries = 0; count == 0 && tries < max_tries; ++tries) {
    if (!try_chain(python.layout, target, chain_)) continue;
    if (chain_.empty()) break;
    if (is_same(chain_, target.chain)) return;
    if (try_chain(python.layout, target, again_)) count = shared_frames(chain_, again_);
  }
  target.chain.clear();
  target.stack = StackId::empty;
  // Frames that have returned stay in memory, so a tight loop can tear two readings alike.
  for (int more = 0; count > 0 && more < 2 && !is_same(chain_, again_); ++more) {
    count = std::min(count, read_again(python.layout, target, chain_, again_));
  }
  if (count == 0) return;
  count = name_frames(python, count);
  // The frames that are still there have kept their code objects alive while those were read.
  count = std::min(count, read_again(python.layout, target, chain_, again_));

  frames_.resize(count);
  frames_.erase(std::remove(frames_.begin(), frames_.end(), FrameId::lost), frames_.end());
  const auto [stack, is_whole] = tree_.stack_of_sample(frames_);
  target.stack = stack;
  if (is_whole && count == chain_.size()) target.chain = chain_;
}

// Two lists follow the flag in every version, which shows that it is where the layout says.
bool is_collecting(const Interpreter& python, Address state) {
  Memory memory = Memory::checked();
  const Address flag = memory.read(state + offset::thread_interpreter) + python.layout.collecting;
  const auto is_list = [&](Address field) {
    return memory.read(memory.read(field) + offset::type) == python.list_type;
  };
  return memory.read<int32_t>(flag) == 1 && is_list(flag + 8) && is_list(flag + 16);
}

}  // namespace gpufl::python
