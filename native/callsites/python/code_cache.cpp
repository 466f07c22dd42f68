#include "callsites/python/code_cache.h"

#include <algorithm>

#include "callsites/python/reloads.h"

namespace gpufl::python {
namespace {

constexpr size_t max_cache_bytes = 4 << 20, max_line_table_bytes = 64 << 20;
constexpr uint64_t low_half = UINT32_MAX;

Code::Role role_of(std::string_view name) {
  if (name == "forward") return Code::Role::forward;
  const bool calls = name == "__call__" || name == "_wrapped_call_impl" || name == "_call_impl";
  return calls ? Code::Role::module_call : Code::Role::other;
}

int32_t self_local_of(const Layout& layout, Memory& memory, Address code, Evidence& evidence) {
  const auto& at = layout.code;
  if (evidence.read(memory, code + at.argument_count, low_half) == 0) return -1;
  const Address names = memory.read(code + at.local_names);
  if (text_of(layout, memory, memory.read(names + layout.tuple_items)) != "self") return -1;
  // 3.10 moves an argument that an inner function uses to a cell behind the other variables.
  if (!at.cell_arguments) return 0;
  const Address arguments = evidence.read(memory, code + at.cell_arguments);
  const auto cells = memory.read<uint16_t>(memory.read(code + at.cell_names) + offset::size);
  for (uint16_t cell = 0; arguments && cell < cells; ++cell) {
    if (evidence.read(memory, arguments + cell * sizeof(Address)) != 0) continue;
    return static_cast<int32_t>(evidence.read(memory, code + at.local_count, low_half)) + cell;
  }
  return 0;
}

// The hash that Python has worked out for a string or for bytes stands for their contents, however
// long they are. Returns whether there is one. The compiler leaves one on its line tables.
bool note_hash(Memory& memory, Address object, Evidence& evidence) {
  if (memory.read<int64_t>(object + offset::hash) == -1) return false;
  evidence.read(memory, object + offset::hash);
  return true;
}

}  // namespace

std::optional<Code> Code::read(const Interpreter& python, Address address) {
  const Layout& layout = python.layout;
  const auto& at = layout.code;
  Memory memory = Memory::checked();
  if (memory.read(address + offset::type) != python.code_type) return std::nullopt;
  Code code;
  code.address = address;

  // From 3.12 a version tells this code object from a later one in its place. Each interpreter of a
  // process counts its own versions, so the line table's address is noted too. Without a version,
  // all that is read here is evidence.
  const bool has_version =
      at.version && code.evidence_.read(memory, address + at.version, low_half);
  const Address table = code.evidence_.read(memory, address + at.line_table);
  Evidence unused;
  Evidence& evidence = has_version ? unused : code.evidence_;
  const auto number = [&](uint32_t field) {
    return evidence.read(memory, address + field, low_half);
  };
  const auto string = [&](uint32_t field) {
    const Address object = evidence.read(memory, address + field);
    const bool has_hash = note_hash(memory, object, evidence);
    const Characters text = characters_of(layout, memory, object, has_hash ? unused : evidence);
    if (!has_version && !has_hash) code.texts_.push_back(text);
    return text.utf8();
  };
  code.name_ = string(at.qualified_name);
  code.file_ = string(at.file);
  code.first_line_ = static_cast<uint32_t>(number(at.first_line));
  code.first_traceable = at.first_traceable ? static_cast<int32_t>(number(at.first_traceable)) : 0;

  const size_t table_bytes = memory.read(table + offset::size);
  if (table_bytes > max_line_table_bytes) return std::nullopt;
  const Address lines_at = table + offset::bytes_data;
  Characters lines{lines_at, 1, memory.bytes(lines_at, table_bytes)};
  code.runs_ = decode_line_table(layout.minor, lines.bytes, code.first_line_);
  code.frames_of_runs_.resize(code.runs_.size(), FrameId::lost);
  if (!has_version && !note_hash(memory, table, code.evidence_)) {
    code.evidence_.read(memory, table + offset::size);
    code.texts_.push_back(std::move(lines));
  }

  code.self_local = self_local_of(layout, memory, address, evidence);
  code.role = role_of(text_of(layout, memory, memory.read(address + at.name)));
  if (memory.has_failed()) return std::nullopt;
  return code;
}

bool Code::has_same_texts(Memory& memory) const {
  return std::all_of(texts_.begin(), texts_.end(), [&](const Characters& text) {
    return memory.has_bytes(text.address, text.bytes.data(), text.bytes.size());
  });
}

void Code::look_up(CallTree& tree, int64_t instruction, Room room) {
  const auto intern = [&](uint32_t line) {
    return tree.intern({Frame::Kind::python, name_, file_, line}, room);
  };
  const auto run = std::partition_point(runs_.begin(), runs_.end(),
                                        [&](LineRun each) { return each.end <= instruction; });
  if (instruction < 0 || run == runs_.end()) {
    last_frame_ = intern(instruction < 0 ? first_line_ : 0);
  } else {
    FrameId& frame = frames_of_runs_[static_cast<size_t>(run - runs_.begin())];
    if (frame == FrameId::lost) frame = intern(run->line);
    last_frame_ = frame;
  }
  last_instruction_ = instruction;
}

size_t Code::bytes() const {
  size_t total = 1024 + name_.size() + file_.size();
  for (const Characters& text : texts_) total += text.bytes.size();
  return total + runs_.size() * (sizeof(LineRun) + sizeof(FrameId));
}

void CodeCache::begin_walk() {
  ++walk_;
  if (bytes_ <= max_cache_bytes) return;
  // What the last walk used is kept, or one huge function would be read again at every launch.
  recent_.fill(nullptr);
  for (auto each = codes_.begin(); each != codes_.end();) {
    each = each->second.checked_in_walk + 1 == walk_ ? std::next(each) : codes_.erase(each);
  }
  bytes_ = 0;
}

Code* CodeCache::find_or_read(const Interpreter& python, Memory& memory, Address frame,
                              Address address) {
  const auto known = codes_.find(address);
  if (known != codes_.end() &&
      (known->second.checked_in_walk == walk_ || known->second.is_current(memory))) {
    return &known->second;
  }
  auto code = Code::read(python, address);
  if (!code) return nullptr;
  note_namespace(python.layout, frame, address, code->file());
  bytes_ += code->bytes();
  return &codes_.insert_or_assign(address, std::move(*code)).first->second;
}

}  // namespace gpufl::python
