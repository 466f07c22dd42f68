#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cupti/library/api.h"
#include "format/symbol_cache.h"
#include "format/writer.h"

namespace gpufl {

// Continuous PC sampling of one context. Thread-safe.
class PcSampler {
 public:
  // One that is `switched` samples only once set_running() has started it.
  PcSampler(const Cupti& cupti, Writer& writer, const Context& context, uint32_t period,
            bool switched);
  ~PcSampler();
  PcSampler(const PcSampler&) = delete;
  PcSampler& operator=(const PcSampler&) = delete;

  // Writes the samples that CUPTI has decoded so far. Skips its turn while another call waits.
  void drain();
  // Stopping waits for the running kernels. A kernel that first runs while it is stopped can still
  // be placed later, which one that first runs with no sampler cannot.
  void set_running(bool running);
  const Context& context() const { return context_; }
  // Waits for the context's running kernels, and writes the rest.
  void stop();

 private:
  struct Stall {
    StringId name;
    bool not_issued;
  };

  class Buffer {
   public:
    Buffer(size_t pcs, size_t stalls_per_pc);
    ~Buffer();
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    CUpti_PCSamplingData data{};

   private:
    // Mapped, so that pages which CUPTI never fills cost nothing, and none stays with malloc.
    size_t bytes_;
  };

  std::vector<uint32_t> read_stall_reasons();
  void configure(uint32_t period);
  CUptiResult disable() const;
  void drain_locked();
  void write(CUpti_PCSamplingData& data);

  const Cupti& cupti_;
  Writer& writer_;
  const Context context_;
  std::mutex mutex_;
  const bool switched_;
  bool enabled_ = false, started_ = false;
  SymbolCache symbols_;
  std::unordered_map<uint32_t, Stall> stalls_;
  std::unique_ptr<Buffer> periodic_, last_;
  std::vector<PcSampleRow> rows_;
};

}  // namespace gpufl
