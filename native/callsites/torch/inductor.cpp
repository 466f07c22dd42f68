#include "callsites/torch/inductor.h"

#include <dlfcn.h>

#include <atomic>
#include <string>
#include <utility>

#include "callsites/python/cpython/interpreter.h"
#include "callsites/torch/libtorch.h"
#include "host/failure.h"
#include "host/settings.h"

namespace gpufl {
namespace {

// This is read as the library loads, since the program may change its environment later.
const std::string& package = *new std::string(environment("GPUFL_PYTHON_PACKAGE"));
std::atomic<const std::string*> directory{nullptr};

// The program may have no gpufl, or another version, so the launcher's is loaded under a new name.
constexpr auto script = R"(
try:
    import os, pathlib, sys
    if "_gpufl" not in sys.modules:
        sys.modules["_gpufl"] = type(sys)("_gpufl")
        sys.modules["_gpufl"].__path__ = [os.fsdecode(package)]
    from _gpufl.record.inductor.live import keep_origins
    problem = keep_origins(pathlib.Path(os.fsdecode(directory)))
except Exception as error:
    problem = f"Compiled code has no lines, since the program could not load gpufl: {error!r}"
finally:
    done.release()
)";
// The script cannot end while the main thread holds a lock that it needs, such as that of an
// import.
constexpr int most_wait_s = 30;

std::atomic<bool> is_asked{false};

struct PyObject;

// Returns a function of Python's stable ABI, which every interpreter that is known exports.
template <class Function>
Function* api(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

PyObject* item(PyObject* dictionary, const char* key) {
  return api<PyObject*(PyObject*, const char*)>("PyDict_GetItemString")(dictionary, key);
}

void note_problem(PyObject* globals) {
  const auto utf8 = api<const char*(PyObject*, ssize_t*)>("PyUnicode_AsUTF8AndSize");
  PyObject* problem = item(globals, "problem");
  const char* text = problem ? utf8(problem, nullptr) : nullptr;
  if (text && *text) (void)attempt([&] { CallTree::of_process().note_gap(text); });
}

// The main thread calls this between two bytecodes. It runs the script on a new thread, where
// Dynamo, debuggers and signal handlers do not see it. It waits, so the program cannot exit first.
int store_origins(void*) {
  is_asked = false;
  const auto attribute = api<PyObject*(PyObject*, const char*)>("PyObject_GetAttrString");
  const auto call = api<PyObject*(PyObject*, const char*, const char*, ...)>("PyObject_CallMethod");
  const auto build = api<PyObject*(const char*, ...)>("Py_BuildValue");
  const auto release = api<void(PyObject*)>("Py_DecRef");
  const auto succeeds = [&](PyObject* result) {
    release(result);
    return result != nullptr;
  };

  PyObject* loaded = api<PyObject*()>("PyImport_GetModuleDict")();
  if (!item(loaded, "torch._inductor.output_code")) return 0;

  // Each step is skipped once one has failed.
  PyObject* threads = item(loaded, "_thread");
  PyObject* builtins = threads ? item(loaded, "builtins") : nullptr;
  PyObject* exec = builtins ? attribute(builtins, "exec") : nullptr;
  PyObject* done = exec ? call(threads, "allocate_lock", nullptr) : nullptr;
  PyObject* globals = done ? build("{sOsysy}", "done", done, "package", package.c_str(),
                                   "directory", directory.load()->c_str())
                           : nullptr;
  const bool has_started =
      globals && succeeds(call(done, "acquire", nullptr)) &&
      succeeds(call(threads, "start_new_thread", "O(sO)", exec, script, globals));
  // What a signal handler raises during the wait belongs to the program.
  const bool has_raised = has_started && !succeeds(call(done, "acquire", "ii", 1, most_wait_s));
  if (has_started && !has_raised) note_problem(globals);
  if (!has_raised) api<void()>("PyErr_Clear")();
  for (PyObject* each : {globals, done, exec}) release(each);
  return has_raised ? -1 : 0;
}

// Inductor names a file "c", then 51 characters of a hash, then ".py".
bool is_generated(std::string_view file) {
  constexpr size_t name_bytes = 55;
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return name.size() == name_bytes && name.front() == 'c' && name.substr(name_bytes - 3) == ".py";
}

void ask_main_thread() {
  const python::Interpreter* python = python::known_interpreter();
  if (!python || !python->main_interpreter() || python->is_finalizing()) return;
  if (is_asked.exchange(true)) return;
  if (python->add_pending_call(store_origins, nullptr) != 0) is_asked = false;
}

}  // namespace

void store_origins_in(const std::string& capture_directory) {
  if (!directory) directory = new std::string(capture_directory);
}

void follow_compiled_code(bool on) {
  static std::atomic<bool> was_on{false};
  if (!was_on.exchange(on) && on && !package.empty() && Libtorch::find()) ask_main_thread();
}

void watch_for_compiled_code(StackId stack) {
  // Stacks are numbered as they are made, so each is looked at by the thread that made it.
  struct Seen {
    StackId newest, wrappers_caller;
    std::string_view wrapper;
  };
  thread_local Seen seen{};
  if (stack <= seen.newest || stack == StackId::lost || package.empty()) return;
  const CallTree& tree = CallTree::of_process();
  const StackId old = std::exchange(seen.newest, stack);
  for (; stack > old; stack = tree.node(stack).parent) {
    const auto [caller, frame] = tree.node(stack);
    const std::string_view file = tree.frame(frame).file;
    if (!is_generated(file)) continue;
    // Each line of a wrapper makes a new stack, and asking once is enough for them all.
    if (caller != seen.wrappers_caller || file != seen.wrapper) ask_main_thread();
    seen = {seen.newest, caller, file};
    return;
  }
}

}  // namespace gpufl
