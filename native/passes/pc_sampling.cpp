#include <map>

#include "cupti/pc_sampler.h"
#include "passes/context_map.h"
#include "passes/pass.h"

namespace gpufl {
namespace {

class PcSamplingPass final : public Pass {
 public:
  explicit PcSamplingPass(const PassSetting& setting)
      : cupti_(setting.cupti),
        writer_(setting.writer),
        period_(setting.options.sampling_period),
        windowed_(setting.options.windows.any()) {
    cupti_.require_version(22, "PC sampling");  // 12.4, which made the PC record 64 bytes
    cupti_.load_perfworks();
  }

  Callbacks required_callbacks() const override { return Callbacks::contexts; }

  void arm(const Context& context) override {
    claim_device(context);
    try {
      cupti_.initialize_counters();
      samplers_
          .add(context.handle,
               std::make_shared<PcSampler>(cupti_, writer_, context, period_, windowed_))
          ->follow(window_open_);
    } catch (...) {
      samplers_.take(context.handle);
      release_device(context.handle);
      throw;
    }
  }

  void disarm(CUcontext context) override {
    const auto sampler = samplers_.take(context);
    const auto failure = attempt([&] {
      if (sampler) sampler->stop();
    });
    release_device(context);
    if (failure) throw Failure(*failure);
  }

  void set_window(bool open) override {
    window_open_ = open;
    for_each_sampler([&](PcSampler& sampler) { sampler.follow(window_open_); });
  }

  void drain() override {
    for_each_sampler([](PcSampler& sampler) { sampler.drain(); });
  }

 private:
  template <class Action>
  void for_each_sampler(Action action) {
    for (const auto& entry : samplers_.all()) {
      if (const auto failure = attempt([&] { action(*entry.second); })) {
        writer_.note_problem(*failure);
      }
    }
  }

  // CUPTI lets a second context of a device be enabled, and then loses the samples of both.
  void claim_device(const Context& context) {
    const std::lock_guard lock(mutex_);
    for (const auto& [handle, device] : devices_) {
      if (device != context.device) continue;
      throw Failure(reason::counters_busy,
                    "Context " + std::to_string(context.id) + " was not sampled: device " +
                        std::to_string(device) +
                        " can sample one context at a time, and another is alive. Use one context "
                        "per device, or the kernel and sass passes.");
    }
    devices_[context.handle] = context.device;
  }

  void release_device(CUcontext context) {
    const std::lock_guard lock(mutex_);
    devices_.erase(context);
  }

  const Cupti& cupti_;
  Writer& writer_;
  const uint32_t period_;
  const bool windowed_;
  std::atomic<bool> window_open_{true};
  ContextMap<PcSampler> samplers_;
  std::mutex mutex_;
  std::map<CUcontext, uint32_t> devices_;
};

}  // namespace

std::unique_ptr<Pass> make_pc_sampling_pass(const PassSetting& setting) {
  return std::make_unique<PcSamplingPass>(setting);
}

}  // namespace gpufl
