#pragma once

#include <atomic>
#include <string>

namespace gpufl {

// A name that one process on the host holds at a time. It leaves no file, ends with the process,
// and does not pass to a child. Where the system cannot tell, nobody else is taken to hold it.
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
