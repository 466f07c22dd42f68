// Launches kernels through the driver, on the stand-ins and on a GPU alike.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define DRIVER(name, ...) \
  reinterpret_cast<int (*)(...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(__VA_ARGS__)
#define APART __attribute__((noipa))
// A call that this follows cannot become a jump.
#define STAY asm volatile("")
#define LAUNCH(name) \
  (DRIVER("cuLaunchKernel", kernel(name), 1, 1, 1, 1, 1, 1, 0L, 0L, 0L, 0L) && (abort(), 0))

// Returns an empty kernel, and makes the context current in this thread.
APART static void* kernel(const char* name) {
  void *context, *module, *function;
  char code[400];
  snprintf(code, sizeof code,
           ".version 6.3\n.target sm_70\n.address_size 64\n.visible .entry %s() { ret; }", name);
  DRIVER("cuInit", 0);
  DRIVER("cuDevicePrimaryCtxRetain", &context, 0);
  DRIVER("cuCtxSetCurrent", context);
  DRIVER("cuModuleLoadData", &module, code);
  DRIVER("cuModuleGetFunction", &function, module, name);
  return function;
}
