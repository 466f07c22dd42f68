#pragma once

#include <atomic>
#include <string>

namespace gpufl {

// A lock on a name that only one process of the machine can hold at a time. It leaves no file, ends
// with the process, and is not inherited by a child. If the system cannot tell, it counts as free.
class HostClaim {
 public:
  explicit HostClaim(const std::string& name);
  ~HostClaim();
  HostClaim(const HostClaim&) = delete;
  HostClaim& operator=(const HostClaim&) = delete;

  bool held_by_another() const { return held_by_another_; }

 private:
  std::atomic<int>* socket_ = nullptr;
  bool held_by_another_ = false;
};

}  // namespace gpufl
