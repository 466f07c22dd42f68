// Has the functions that nvcc 13 and its static runtime put between `<<<>>>` and the driver, under
// their names and files. tests/gpu checks the real ones. A comment with @ names its line.
#include "launch.h"

void scale(float*);
template <class T>
void shift(T*);
template <>
void shift(float*);
extern "C" void cublasSaxpy_v2();
namespace thrust {
void sort();
}

// A function of the user's may share its name with a kernel, or look like one of CUDA's.
APART void scale(float* values, int) {
  scale(values);  // @overload
  STAY;
}
APART void cudaStep(float* values) {
  shift(values);  // @last_statement
}

int main() {
  float value = 0;
  scale(&value, 1);  // @main_scale
  cudaStep(&value);  // @main_shift
  thrust::sort();    // @main_sort
  cublasSaxpy_v2();  // @main_saxpy
  return 0;
}

void __device_stub__Z5scalePf(float*);
void __device_stub__Z5shiftIfEvPT_();
void scale(float* values) { __device_stub__Z5scalePf(values); }
template <>
APART void shift(float*) {
  __device_stub__Z5shiftIfEvPT_();
  STAY;
}

#line 1 "/usr/local/cuda-13.0/bin/../targets/x86_64-linux/include/crt/device_functions.h"
extern "C" APART void libcudart_static_0123(const char* name) { LAUNCH(name); }
extern "C" APART void __cudaLaunchKernel(const char* name) {
  libcudart_static_0123(name);
  STAY;
}
APART void axpy_dispatch() { __cudaLaunchKernel("axpy"); }
extern "C" APART void cublasSaxpy_v2() { axpy_dispatch(); }

#line 1 "/tmp/tmpxft_00003727_00000000-6_app.cudafe1.stub.c"
APART void __device_stub__Z5scalePf(float*) { __cudaLaunchKernel("_Z5scalePf"); }
void __device_stub__Z5shiftIfEvPT_() { __cudaLaunchKernel("_Z5shiftIfEvPT_"); }

#line 1 "/usr/local/cuda/include/cccl/thrust/sort.h"
APART void thrust::sort() { __cudaLaunchKernel("sort"); }
