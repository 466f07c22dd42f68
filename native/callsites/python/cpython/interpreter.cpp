#include "callsites/python/cpython/interpreter.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>

#include "callsites/tree/call_tree.h"
#include "host/per_process.h"

namespace gpufl::python {
namespace {

// These need no lock, so a forked child can go on using them. Two threads may look at once.
std::atomic<const Interpreter*> known{nullptr};
std::atomic<bool> has_seen_one{false};

Address symbol(const char* name) { return reinterpret_cast<Address>(dlsym(RTLD_DEFAULT, name)); }

template <class Function>
bool bind(Function& function, const char* name) {
  function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

void refuse(const std::string& interpreter) {
  CallTree::of_process().note_gap(
      "Work has no Python stack, since the program runs on " + interpreter +
      ". Run it on a standard build of CPython 3.10 to 3.14, or pass --no-stacks.");
}

// A type's tp_members tell Python itself where these fields are.
bool has_members(Memory& memory, const char* type, std::map<std::string, uint32_t> expected) {
  constexpr size_t member_bytes = 40, member_offset = 16, max_members = 64;
  Address member = memory.read(symbol(type) + offset::type_members);
  for (size_t count = 0; count < max_members && memory.read(member); ++count) {
    const auto found = expected.find(memory.c_string(memory.read(member)));
    if (found != expected.end() && found->second == memory.read(member + member_offset)) {
      expected.erase(found);
    }
    member += member_bytes;
  }
  return expected.empty();
}

bool types_agree(Memory& memory, const Layout& layout) {
  const auto size_of = [&](const char* type) {
    return memory.read(symbol(type) + offset::type_basic_size);
  };
  const auto& code = layout.code;
  const bool frames_agree =
      layout.minor == 10
          ? size_of("PyFrame_Type") == layout.frame.locals + sizeof(Address) &&
                has_members(memory, "PyFrame_Type", {{"f_back", layout.frame.previous}})
          : size_of("PyCode_Type") == code.bytecode &&
                has_members(memory, "PyCode_Type", {{"co_qualname", code.qualified_name}});
  return frames_agree && size_of("PyTuple_Type") == layout.tuple_items &&
         size_of("PyBytes_Type") == offset::bytes_data + 1 &&
         size_of("PyUnicode_Type") == layout.other_text + sizeof(Address) &&
         size_of("PyDict_Type") == offset::dict_values + sizeof(Address) &&
         has_members(
             memory, "PyType_Type",
             {{"__flags__", offset::type_flags}, {"__dictoffset__", offset::type_dict_offset}}) &&
         has_members(memory, "PyCode_Type",
                     {{"co_argcount", code.argument_count},
                      {"co_firstlineno", code.first_line},
                      {"co_filename", code.file},
                      {"co_name", code.name},
                      {"co_linetable", code.line_table}});
}

// From 3.13 the runtime begins with _Py_DebugOffsets, a table of offsets for tools like this one.
bool debug_offsets_agree(Memory& memory, const Layout& layout) {
  if (layout.minor < 13) return true;
  const Address table = symbol("_PyRuntime");
  const Address thread_frame = table + (layout.minor == 13 ? 184 : 208);
  const Address frame_fields = table + (layout.minor == 13 ? 232 : 256);
  const auto& frame = layout.frame;
  const std::array expected{frame.previous, frame.code, frame.instruction, frame.locals,
                            frame.owner};
  for (size_t at = 0; at < expected.size(); ++at) {
    if (memory.read(frame_fields + at * sizeof(uint64_t)) != expected[at]) return false;
  }
  return memory.bytes(table, 8) == "xdebugpy" && memory.read(thread_frame) == layout.thread.frame;
}

// The table has where an interpreter keeps its collector's state, and where that has the flag.
uint32_t collecting_offset(Memory& memory, int minor) {
  const Address table = symbol("_PyRuntime");
  return memory.read<uint32_t>(table + (minor == 13 ? 80 : 88)) +
         memory.read<uint32_t>(table + (minor == 13 ? 576 : 656));
}

bool bind_functions(Interpreter& python) {
  python.code_type = symbol("PyCode_Type");
  python.list_type = symbol("PyList_Type");
  python.cell_type = symbol("PyCell_Type");
  return bind(python.this_thread, "PyGILState_GetThisThreadState") &&
         bind(python.main_interpreter, "PyInterpreterState_Main") &&
         bind(python.add_pending_call, "Py_AddPendingCall") &&
         bind(python.first_thread, "PyInterpreterState_ThreadHead") &&
         bind(python.is_finalizing,
              python.layout.minor < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
}

// Before 3.12, each call of Py_GetVersion writes its static buffer again.
std::string version_from(const char* (*describe)()) {
  struct Buffer {
    std::mutex mutex;
  };
  const std::lock_guard lock(per_process<Buffer>().mutex);
  const std::string description = describe();
  return description.substr(0, description.find(' '));
}

void examine(const std::string& version) {
  Interpreter python;
  python.version = version;
  const std::string name = "Python " + python.version;
  const bool is_python_3 = python.version.rfind("3.", 0) == 0;
  const auto layout = layout_of(is_python_3 ? std::atoi(python.version.c_str() + 2) : 0);
  // A layout can still change between an alpha or a beta and its release.
  if (!layout || python.version.find_first_of("ab") != std::string::npos) return refuse(name);
  if (symbol("_Py_DecRefShared")) return refuse("a free-threaded build of " + name);
  if (symbol("_Py_NegativeRefcount")) return refuse("a debug build of " + name);
  python.layout = *layout;

  Memory memory = Memory::checked();
  memory.read(reinterpret_cast<Address>(&known));
  if (memory.has_failed()) {
    return CallTree::of_process().note_gap(
        "Work has no Python stack, since the program may not call process_vm_readv on itself. "
        "Allow that system call in the container's seccomp profile, or pass --no-stacks.");
  }
  if (!bind_functions(python) || !types_agree(memory, *layout) ||
      !debug_offsets_agree(memory, *layout)) {
    return distrust_interpreter(python);
  }
  if (layout->minor >= 13) python.layout.collecting = collecting_offset(memory, layout->minor);
  auto kept = std::make_unique<Interpreter>(python);
  const Interpreter* none = nullptr;
  if (known.compare_exchange_strong(none, kept.get())) std::ignore = kept.release();
}

}  // namespace

void look_for_interpreter() {
  if (has_seen_one) return;
  if (const char* (*describe)() = nullptr; bind(describe, "Py_GetVersion")) {
    examine(version_from(describe));
    has_seen_one = true;
  } else if (symbol("PyPy_GetVersion")) {
    refuse("PyPy");
    has_seen_one = true;
  }
}

const Interpreter* known_interpreter() { return known; }

void distrust_interpreter(const Interpreter& python) {
  // The object is left, since other threads may be using it.
  known = nullptr;
  refuse("a build of Python " + python.version + " whose memory is not laid out as expected");
}

}  // namespace gpufl::python
