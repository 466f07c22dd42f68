// Where each version of CPython keeps what we read, as offsets in bytes. They are those of a 64-bit
// build with the GIL, and the comments give CPython's names for the fields.
#pragma once

#include <cstdint>
#include <optional>

namespace gpufl::python {

// These are the same in every version that we read.
namespace offset {
inline constexpr uint32_t reference_count = 0, type = 8, size = 16;  // of any object
inline constexpr uint32_t type_name = 24, type_basic_size = 32, type_flags = 168;
inline constexpr uint32_t type_members = 240, type_dict = 264, type_dict_offset = 288;
inline constexpr uint32_t type_mro = 344;
inline constexpr uint32_t hash = 24;  // of a string or of bytes, and -1 until Python needs it
inline constexpr uint32_t string_state = 32, bytes_data = 32, cell_content = 16;
inline constexpr uint32_t dict_keys = 32, dict_values = 40;
inline constexpr uint32_t next_thread = 8, thread_interpreter = 16;
}  // namespace offset

// An offset of 0 marks a field that the version lacks, unless a comment says otherwise.
struct Layout {
  int minor = 0;

  struct {
    uint32_t id;      // thread_id
    uint32_t cframe;  // The structure that holds `frame`, if the thread's state does not.
    uint32_t frame;   // frame or current_frame, which may be at 0
  } thread{};

  struct {
    uint32_t previous;     // f_back or previous
    uint32_t code;         // f_code or f_executable, which may be at 0
    uint32_t instruction;  // f_lasti, which is an index, or else prev_instr or instr_ptr
    uint32_t owner;
    uint32_t locals;  // localsplus
    uint32_t globals;
  } frame{};

  struct {
    uint32_t argument_count, first_line, file, name, qualified_name, line_table;
    uint32_t local_names;      // co_varnames or co_localsplusnames
    uint32_t version;          // co_version, which differs between any two code objects
    uint32_t first_traceable;  // _co_firsttraceable
    uint32_t bytecode;         // co_code_adaptive
    uint32_t local_count, cell_names, cell_arguments;  // co_nlocals, co_cellvars and co_cell2arg
  } code{};

  uint32_t ascii_text = 0, other_text = 0;  // The sizes of the two headers of a string.
  uint32_t tuple_items = 0;
  uint32_t split_values = 0;  // Where the values begin in a PyDictValues, which may be at 0.
  // Where an interpreter's state has gc.collecting. From 3.13, the runtime itself says so.
  uint32_t collecting = 0;
};

// Returns the layout of CPython 3.`minor`. Each version is given by how it differs from the last.
inline std::optional<Layout> layout_of(int minor) {
  if (minor < 10 || minor > 14) return std::nullopt;
  Layout layout;
  layout.minor = minor;
  layout.thread = {176, 0, 24};
  layout.frame = {24, 32, 96, 0, 352, 48};
  layout.code = {16, 40, 104, 112, 112, 120, 72, 0, 0, 0, 28, 88, 96};
  layout.ascii_text = 48;
  layout.other_text = 72;
  layout.tuple_items = 24;
  layout.collecting = 816;
  if (minor >= 11) {
    layout.thread = {152, 56, 8};
    layout.frame = {48, 32, 56, 69, 72, 8};
    layout.code = {56, 72, 112, 120, 128, 136, 96, 0, 168, 184, 0, 0, 0};
    layout.collecting = 848;
  }
  if (minor >= 12) {
    layout.thread = {136, 56, 0};
    layout.frame = {8, 0, 56, 70, 72, 24};
    layout.code = {52, 68, 112, 120, 128, 136, 96, 92, 176, 192, 0, 0, 0};
    layout.ascii_text = 40;
    layout.other_text = 56;
    layout.collecting = 312;
  }
  if (minor >= 13) {
    layout.thread = {152, 0, 72};
    layout.code.first_traceable = 184;
    layout.code.bytecode = 200;
    layout.split_values = 8;
  }
  if (minor >= 14) {
    layout.frame.owner = 74;
    layout.frame.locals = 80;
    layout.code.first_traceable = 192;
    layout.code.bytecode = 208;
    layout.tuple_items = 32;
  }
  return layout;
}

}  // namespace gpufl::python
