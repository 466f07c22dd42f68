#include "callsites/nvtx/xla.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "callsites/nvtx/open_ranges.h"
#include "callsites/nvtx/registry.h"
#include "callsites/nvtx/xla_text.h"
#include "callsites/python/stacks.h"
#include "host/per_process.h"
#include "host/settings.h"

namespace gpufl::xla {
namespace {

// This is room for about 300,000 instructions, with those inside fusions.
constexpr size_t max_bytes = 64 << 20;
constexpr size_t bytes_beside_a_text = 80, bytes_of_an_entry = 48;
constexpr auto too_many_instructions =
    "Some of XLA's work has only the line that called the jitted function, since the program "
    "compiled too much code to keep track of.";

constexpr auto cache_setting = "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY";
constexpr auto lines_may_be_stale =
    "Code from JAX's compilation cache has only the line that called it, since the cache keeps the "
    "lines of the run that filled it. Set JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY=1 in the "
    "environment to have the lines inside it.";

// What a title's handle points to. It is never freed, since NVTX does not say when a module ends.
struct Annotation {
  // No registered text begins like this, since the empty one is two zeros.
  static constexpr std::array<char, 2> annotation_tag{0, 'X'};

  std::array<char, 2> tag = annotation_tag;
  // If this is not 0, the stack is only what the candidates share, and another instruction with
  // this id may know it exactly.
  uint32_t stack_id = 0;
  uint32_t module = 0;
  StackId stack = StackId::empty;  // It begins inside the jitted function.
  const CallTree* tree = nullptr;  // A forked child has another, in which that stack means nothing.
  // The title is split where its parts stop repeating those of other titles.
  const std::string *title_start = nullptr, *op_name = nullptr;
  std::string title_end;
  // The last `outer` that with_instruction() got, above its result.
  std::atomic<uint64_t> last_site{UINT64_MAX};
};

struct Annotations {
  std::mutex mutex;
  std::deque<Annotation> all;
  std::unordered_set<std::string> texts;
  std::unordered_map<uint64_t, StackId> exact_stacks;  // By module, and XLA's id of the stack.
  std::unordered_map<uint32_t, StackId> compiling;     // By thread.
  std::unordered_set<size_t> compiled;                 // The hashes of the modules' names.
  uint32_t modules = 0;
  size_t bytes = 0;

  const std::string* keep(std::string_view text) {
    const auto [place, added] = texts.emplace(text);
    if (added) bytes += text.size() + bytes_beside_a_text;
    return &*place;
  }
};

// The module whose strings this thread is registering. They come in a fixed order.
struct Registration {
  enum class Next : uint8_t { other, module_name, common_frames, hlo, stacks, called_hlo };

  Next next = Next::other;
  uint32_t module = 0;
  std::string function;          // The name of the jitted function.
  std::vector<Frame> compiling;  // The thread's own Python frames, outermost first.
  bool is_stale = false;         // Its lines may be those of an earlier run.
  SourceStack common;
  Annotation* instruction = nullptr;  // It is null if there was no room.
  Metadata metadata;
};
using Next = Registration::Next;

std::atomic<bool> stacks_wanted{false};

// The instruction of each of this thread's open ranges, which is inherited where it has none.
thread_local std::array<Annotation*, 32> open_instructions{};
thread_local size_t open_count = 0;
// How many of them lie outside the range of the compilation that this thread has asked for.
thread_local std::optional<size_t> compilation_depth;
// XLA's threads for compiling do nothing else. It has others for the program's copies.
thread_local bool has_compiled = false;

uint64_t pair_of(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

Annotation* annotation_of(const char* handle) {
  if (!handle || handle[0] != 0 || handle[1] != Annotation::annotation_tag[1]) return nullptr;
  return reinterpret_cast<Annotation*>(const_cast<char*>(handle));
}

Annotation* add_annotation(std::string_view title, uint32_t module) {
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  if (kept.bytes > max_bytes) {
    if (stacks_wanted) CallTree::of_process().note_gap(too_many_instructions);
    return nullptr;
  }
  const size_t split = std::min(title.rfind("hlo_op="), title.size());
  Annotation& added = kept.all.emplace_back();
  added.module = module;
  added.title_start = kept.keep(title.substr(0, std::min(split, Range::max_name_bytes)));
  added.title_end = title.substr(split, Range::max_name_bytes);
  kept.bytes += sizeof added + added.title_end.size() + alignof(max_align_t);
  return &added;
}

std::vector<Frame> own_python_frames() {
  CallTree& tree = CallTree::of_process();
  std::vector<Frame> frames;
  for (StackId at = python_stack(StackId::empty); at != StackId::empty && at != StackId::lost;) {
    const auto [parent, frame] = tree.node(at);
    frames.push_back(tree.frame(frame));
    at = parent;
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

size_t hash_of(std::string_view module_name) { return std::hash<std::string_view>()(module_name); }

bool does_cache_keep_lines() {
  const std::string value = environment(cache_setting);
  const auto is = [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; };
  return is("1") || is("true") || is("t") || is("yes") || is("y") || is("on");
}

void begin_module(Registration& now, std::string_view title) {
  now = {};
  now.next = Next::module_name;
  const std::string_view name = title_field(title, "hlo_module");
  now.function = name.substr(name.find('_') + 1);  // It follows "jit_" or "pmap_".
  if (stacks_wanted) now.compiling = own_python_frames();
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  now.module = ++kept.modules;
  now.is_stale = !kept.compiled.count(hash_of(name)) && !does_cache_keep_lines();
}

// A module is named for the last part of its function's qualified name, less any odd characters.
bool is_jitted_function(std::string_view function, std::string_view name_in_module) {
  function.remove_prefix(function.rfind('.') + 1);
  return function == name_in_module ||
         (function == "<lambda>" && starts_with(name_in_module, "_lambda"));
}

// JAX's stacks begin with the frames that called the function when it was first traced. Later
// calls come from anywhere, so those frames are dropped, and the launching thread gives the real
// ones. They are known by being on the stack that compiles, or by coming before the function.
void drop_callers(SourceStack& stack, const Registration& now) {
  auto first = stack.begin();
  for (const Frame& frame : now.compiling) {
    if (first == stack.end()) break;
    // The line may differ, as between lower() and compile(), but lambdas all have one name.
    const bool is_same =
        frame.file == first->file && frame.name == first->function &&
        (frame.line == first->line || frame.name.find("<lambda>") == frame.name.npos);
    if (is_same) ++first;
  }
  const auto named = std::find_if(first, stack.end(), [&](const Location& location) {
    return is_jitted_function(location.function, now.function);
  });
  if (named != stack.end() || now.compiling.empty()) first = named;
  stack.erase(stack.begin(), first);
}

std::string_view name_in_title(std::string_view title_start) {
  constexpr std::string_view opening = "Thunk:#name=";
  if (!starts_with(title_start, opening)) return {};
  return title_start.substr(opening.size(), title_start.size() - opening.size() - 1);
}

void read_stacks(const Registration& now, std::string_view text) {
  auto [own, is_exact] = parse_origin(text, now.metadata.op_name);
  SourceStack frames;
  // An instruction that has no stack at all does not have the common frames either.
  if (!own.empty() || now.metadata.stack_id != 0) frames = now.common;
  frames.insert(frames.end(), own.begin(), own.end());
  drop_callers(frames, now);
  drop_repeats(frames);
  CallTree& tree = CallTree::of_process();
  if (now.is_stale && !frames.empty()) {
    tree.note_gap(lines_may_be_stale);
    frames.clear();
  }
  StackId stack = StackId::empty;
  for (const Location& each : frames) {
    stack = tree.extend(stack, Frame{Frame::Kind::python, each.function, each.file, each.line});
  }
  Annotation& instruction = *now.instruction;
  // Where a fusion has no name of its own, its title has what the names of its parts begin with.
  std::string_view op_name = now.metadata.op_name;
  if (op_name.empty()) op_name = name_in_title(*instruction.title_start);
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  instruction.stack = stack;
  instruction.tree = &tree;
  instruction.op_name = kept.keep(op_name.substr(0, CallTree::max_text_bytes));
  if (!is_exact) {
    instruction.stack_id = now.metadata.stack_id;
  } else if (kept.exact_stacks.emplace(pair_of(now.module, now.metadata.stack_id), stack).second) {
    kept.bytes += bytes_of_an_entry;
  }
}

StackId best_stack(const Annotation& instruction) {
  if (instruction.stack_id == 0) return instruction.stack;
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  const auto found = kept.exact_stacks.find(pair_of(instruction.module, instruction.stack_id));
  return found == kept.exact_stacks.end() ? instruction.stack : found->second;
}

StackId site_of(const Annotation& instruction, StackId outer) {
  CallTree& tree = CallTree::of_process();
  std::vector<FrameId> frames;
  StackId own = best_stack(instruction);
  for (; own != StackId::empty && own != StackId::lost; own = tree.node(own).parent) {
    frames.push_back(tree.node(own).frame);
  }
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    outer = tree.extend(outer, *frame);
  }
  const std::string title = "#" + instruction.title_end;
  const std::string_view hlo_name = title_field(title, "hlo_op"), op_name = *instruction.op_name;
  if (is_gradient(op_name)) outer = tree.extend(outer, Frame{Frame::Kind::backward});
  return tree.extend(
      outer, Frame{Frame::Kind::compiled, op_name.empty() ? hlo_name : op_name, {}, 0, hlo_name});
}

void begin_compilation(std::string_view title) {
  const std::string_view name = title_field(title, "module");
  StackId stack = python_stack(StackId::empty);
  if (stack != StackId::empty) {
    const Frame tuning{Frame::Kind::compiled, "XLA autotuning", {}, 0, name};
    stack = CallTree::of_process().extend(stack, tuning);
  }
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  kept.compiling[thread_id()] = stack;
  if (kept.bytes <= max_bytes && kept.compiled.insert(hash_of(name)).second) {
    kept.bytes += bytes_of_an_entry;
  }
  compilation_depth = open_count - 1;
}

Annotation* innermost() {
  return open_count == 0 || open_count > open_instructions.size()
             ? nullptr
             : open_instructions[open_count - 1];
}

}  // namespace

const char* register_text(const char* whole_text) {
  thread_local Registration now;
  const std::string_view text = whole_text ? whole_text : "";
  const bool is_module = starts_with(text, "XlaModule:#");
  if (is_module || starts_with(text, "Thunk:#")) {
    if (is_module) begin_module(now, text);
    if (!is_module) now.next = Next::hlo;
    now.instruction = add_annotation(text, now.module);
    return now.instruction ? now.instruction->tag.data() : nvtx::too_many_names;
  }
  const bool is_list = starts_with(text, "\n"), is_wanted = stacks_wanted && now.instruction;
  const Next kind = std::exchange(now.next, Next::other);
  if (kind == Next::module_name && !is_list) {
    now.next = Next::common_frames;
  } else if (kind == Next::common_frames && is_list) {
    if (is_wanted) now.common = parse_common_frames(text);
  } else if (kind == Next::hlo && !is_list) {
    if (is_wanted) now.metadata = parse_metadata(text);
    now.next = Next::stacks;
  } else if (kind == Next::stacks && is_list) {
    if (is_wanted) read_stacks(now, text);
    now.next = Next::called_hlo;
  } else if (kind != Next::called_hlo) {
    return nullptr;
  }
  return nvtx::empty_text;
}

bool is_title(const char* handle) { return annotation_of(handle) != nullptr; }

std::string title_of(const char* handle) {
  const Annotation* annotation = annotation_of(handle);
  if (!annotation) return Range::bounded(handle);
  return (*annotation->title_start + annotation->title_end).substr(0, Range::max_name_bytes);
}

void enter(const char* handle, std::string_view title) {
  Annotation* annotation = annotation_of(handle);
  if (!annotation) annotation = innermost();
  if (open_count < open_instructions.size()) open_instructions[open_count] = annotation;
  ++open_count;
  if (starts_with(title, "XlaPass") || starts_with(title, "XlaCompile")) has_compiled = true;
  if (starts_with(title, "XlaCompile:#") && !compilation_depth && stacks_wanted) {
    begin_compilation(title);
  }
}

void leave() {
  open_count -= open_count > 0;
  if (compilation_depth != open_count) return;
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  kept.compiling.erase(thread_id());
  compilation_depth.reset();
}

void want_stacks() { stacks_wanted = true; }

bool in_instruction() {
  const Annotation* annotation = innermost();
  return annotation && annotation->tree == &CallTree::of_process();
}

StackId with_instruction(StackId outer) {
  if (!in_instruction()) return outer;
  Annotation& instruction = *innermost();
  const uint64_t last = instruction.last_site.load(std::memory_order_acquire);
  if (last >> 32 == static_cast<uint32_t>(outer)) return static_cast<StackId>(last);
  const StackId site = site_of(instruction, outer);
  instruction.last_site.store(pair_of(static_cast<uint32_t>(outer), static_cast<uint32_t>(site)),
                              std::memory_order_release);
  return site;
}

StackId autotuning_stack() {
  if (!has_compiled) return StackId::empty;
  auto& kept = per_process<Annotations>();
  const std::lock_guard lock(kept.mutex);
  return kept.compiling.size() == 1 ? kept.compiling.begin()->second : StackId::empty;
}

}  // namespace gpufl::xla
