#pragma once

#include <cuda.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace gpufl {

// Per-context state. The lock covers only the map, never a call into CUPTI: a callback that
// waited for it could be holding a driver lock that the call needs.
template <class T>
class ContextMap {
 public:
  // Adds `value` unless the context already has one, and returns the one that is stored.
  std::shared_ptr<T> add(CUcontext context, const std::shared_ptr<T>& value) {
    const std::lock_guard lock(mutex_);
    return values_.try_emplace(context, value).first->second;
  }

  std::shared_ptr<T> find(CUcontext context) const {
    const std::lock_guard lock(mutex_);
    const auto found = values_.find(context);
    return found == values_.end() ? nullptr : found->second;
  }

  std::shared_ptr<T> take(CUcontext context) {
    const std::lock_guard lock(mutex_);
    auto node = values_.extract(context);
    return node ? std::move(node.mapped()) : nullptr;
  }

  std::vector<std::pair<CUcontext, std::shared_ptr<T>>> all() const {
    const std::lock_guard lock(mutex_);
    return {values_.begin(), values_.end()};
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<CUcontext, std::shared_ptr<T>> values_;
};

}  // namespace gpufl
