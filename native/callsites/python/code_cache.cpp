#include "callsites/python/code_cache.h"

#include <algorithm>

namespace gpufl::python {
namespace {

constexpr size_t max_cache_bytes = 4 << 20, max_line_table_bytes = 64 << 20;
constexpr uint64_t low_half = UINT32_MAX;

Code::Role role_of(std::string_view name) {
  if (name == "forward") return Code::Role::forward;
  const bool calls = name == "__call__" || name == "_wrapped_call_impl" || name == "_call_impl";
  return calls ? Code::Role::module_call : Code::Role::other;
}

int32_t self_local_of(const Layout& layout, Memory& memory, Address code) {
  if (memory.read<int32_t>(code + layout.code.argument_count) < 1) return -1;
  const Address names = memory.read(code + layout.code.local_names);
  if (text_of(layout, memory, memory.read(names + layout.tuple_items)) != "self") return -1;
  // 3.10 moves an argument that an inner function uses to a cell behind the other variables.
  const Address arguments = layout.minor == 10 ? memory.read(code + layout.code.cell_arguments) : 0;
  if (!arguments) return 0;
  const Address cell_names = memory.read(code + layout.code.cell_names);
  const auto cells = memory.read<uint16_t>(cell_names + offset::size);
  for (uint16_t cell = 0; cell < cells; ++cell) {
    if (memory.read(arguments + cell * sizeof(Address)) != 0) continue;
    return memory.read<int32_t>(code + layout.code.local_count) + cell;
  }
  return 0;
}

}  // namespace

std::optional<Code> Code::read(const Interpreter& python, Address address) {
  const Layout& layout = python.layout;
  const auto& at = layout.code;
  Memory memory = Memory::checked();
  Code code;
  Evidence& evidence = code.evidence_;
  if (memory.read(address + offset::type) != python.code_type) return std::nullopt;
  code.address = address;
  code.has_version_ = at.version && evidence.read(memory, address + at.version, low_half) != 0;
  const Address file = evidence.read(memory, address + at.file);
  const Address name = evidence.read(memory, address + at.qualified_name);
  const Address table = evidence.read(memory, address + at.line_table);

  // Without a version, only the contents tell this code object from a later one in its place.
  Evidence unused;
  Evidence& contents = code.has_version_ ? unused : evidence;
  code.first_line_ =
      static_cast<uint32_t>(contents.read(memory, address + at.first_line, low_half));
  code.file_ = characters_of(layout, memory, file, contents);
  code.name_ = characters_of(layout, memory, name, contents);
  const size_t table_bytes = contents.read(memory, table + offset::size);
  if (table_bytes > max_line_table_bytes) return std::nullopt;
  code.line_table_.address = table + offset::bytes_data;
  code.line_table_.bytes = memory.bytes(code.line_table_.address, table_bytes);
  code.runs_ = decode_line_table(layout.minor, code.line_table_.bytes, code.first_line_);
  code.frames_of_runs_.resize(code.runs_.size(), FrameId::lost);
  if (code.has_version_) code.line_table_ = {};

  if (at.first_traceable) {
    code.first_traceable =
        static_cast<int32_t>(contents.read(memory, address + at.first_traceable, low_half));
  }
  contents.read(memory, address + at.argument_count, low_half);
  if (at.local_count) contents.read(memory, address + at.local_count, low_half);
  code.self_local = self_local_of(layout, memory, address);
  code.role = role_of(text_of(layout, memory, memory.read(address + at.name)));
  if (memory.has_failed()) return std::nullopt;
  return code;
}

bool Code::is_current(Memory& memory) const {
  const auto is_unchanged = [&](const Characters& text) {
    return memory.has_bytes(text.address, text.bytes.data(), text.bytes.size());
  };
  return evidence_.holds(memory) && (has_version_ || (is_unchanged(name_) && is_unchanged(file_) &&
                                                      is_unchanged(line_table_)));
}

void Code::look_up(CallTree& tree, int64_t instruction) {
  const auto intern = [&](uint32_t line) {
    return tree.intern({Frame::Kind::python, name_.utf8(), file_.utf8(), line});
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
  constexpr size_t fixed_bytes = 1024;
  return fixed_bytes + name_.bytes.size() + file_.bytes.size() + line_table_.bytes.size() +
         runs_.size() * (sizeof(LineRun) + sizeof(FrameId));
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

Code* CodeCache::find_or_read(const Interpreter& python, Memory& memory, Address address) {
  const auto known = codes_.find(address);
  if (known != codes_.end() &&
      (known->second.checked_in_walk == walk_ || known->second.is_current(memory))) {
    return &known->second;
  }
  auto code = Code::read(python, address);
  if (!code) return nullptr;
  bytes_ += code->bytes();
  return &codes_.insert_or_assign(address, std::move(*code)).first->second;
}

}  // namespace gpufl::python
