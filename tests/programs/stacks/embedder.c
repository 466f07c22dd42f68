/* As a library, it launches where no Python runs. As a program, `embedder LIBPYTHON ARGUMENT...` is
 * a Python with a shared libpython, and -DCLAIM='"3.15.0"' makes it claim another version. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define CALL(name, ...) ((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(__VA_ARGS__)

static void *context, *kernel;

static void launch(void) {
  long duration_ns = 1000;
  void* arguments[] = {&duration_ns};
  CALL("cuCtxSetCurrent", context);
  CALL("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
}

static void* run_thread(void* unused) {
  launch();
  return unused;
}

void launch_on_new_thread(void* in_context, void* function) {
  context = in_context;
  kernel = function;
  pthread_t thread;
  pthread_create(&thread, NULL, run_thread, NULL);
  pthread_join(thread, NULL);
}

void launch_at_exit(void* function) {
  kernel = function;
  atexit(launch);
}

#ifdef CLAIM
const char* Py_GetVersion(void) { return CLAIM; }
#endif
#ifdef EXPORT
void EXPORT(void) {}
#endif

int main(int argc, char** argv) {
  void* python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  return ((int (*)(int, char**))dlsym(python, "Py_BytesMain"))(argc - 1, argv + 1);
}
