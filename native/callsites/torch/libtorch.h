#pragma once

namespace gpufl {

// The PyTorch that the process has loaded. gpufl links none, and finds its symbols by their mangled
// names, which also prove the types of a function's parameters.
class Libtorch {
 public:
  // Returns null while the process has none, and then a later call may find it. It is thread-safe,
  // and too slow for a launch. The call that first finds PyTorch waits for it to finish loading.
  static const Libtorch* find();

  // Looks in libtorch_cpu.so and in what that needs, such as libc10.so. It returns null if this
  // version has no such symbol. `T` is the type of the function or the variable.
  template <class T>
  T* symbol(const char* mangled_name) const {
    return reinterpret_cast<T*>(address_of(mangled_name));
  }

 private:
  void* address_of(const char* mangled_name) const;
};

}  // namespace gpufl
