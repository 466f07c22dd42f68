#include "options.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "failure.h"
#include "kernel_names.h"

namespace gpufl {
namespace {

constexpr uint64_t unlimited = uint64_t{1} << 62;

class Settings {
 public:
  explicit Settings(const char* const* overrides) : overrides_(overrides) {}

  std::string text(const char* name) const {
    const std::string prefix = std::string(name) + "=";
    for (const auto* entry = overrides_; entry && *entry; ++entry) {
      if (std::string_view(*entry).substr(0, prefix.size()) == prefix)
        return *entry + prefix.size();
    }
    return environment(name);
  }

  std::optional<uint64_t> number(const char* name, const std::string& meaning, uint64_t least,
                                 uint64_t most) const {
    const std::string given = text(name);
    if (given.empty()) return std::nullopt;
    uint64_t value = 0;
    const char* end = given.data() + given.size();
    const auto parsed = std::from_chars(given.data(), end, value);
    if (parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most) {
      return value;
    }
    throw Failure(reason::invalid_option,
                  meaning + " must be a whole number from " + std::to_string(least) +
                      (most == unlimited ? " up" : " to " + std::to_string(most)) + ", but " +
                      name + " is '" + given + "'.");
  }

 private:
  const char* const* overrides_;
};

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

std::vector<std::string> parse_passes(const std::vector<std::string>& names) {
  std::vector<std::string> passes;
  for (const auto& name : names) {
    if (name != "kernel" && name != "pcsampling" && name != "sass") {
      throw Failure(reason::invalid_option,
                    "Unknown pass '" + name + "'. Choose kernel, pcsampling or sass.");
    }
    add_once(passes, name);
  }
  return passes;
}

LaunchBounds parse_bounds(const Settings& settings) {
  LaunchBounds bounds{
      settings.text("GPUFL_KERNEL"), settings.text("GPUFL_SKIP_KERNEL"),
      split(settings.text("GPUFL_DEADLOCKING"), '\n'),
      settings.number("GPUFL_LAUNCH_SKIP", "--launch-skip", 0, unlimited).value_or(0),
      settings.number("GPUFL_LAUNCH_COUNT", "--launch-count", 1, unlimited)};
  const KernelPattern wanted("--kernel", bounds.kernel_pattern);
  const KernelPattern skipped("--skip-kernel", bounds.skipped_pattern);
  return bounds;
}

void parse_limits(const Settings& settings, Options& options) {
  const auto size = settings.number("GPUFL_MAX_SIZE", "--max-size, in bytes (64 KiB or more),",
                                    64 << 10, unlimited);
  const bool keep_last = settings.number("GPUFL_KEEP_LAST", "--keep-last", 0, 1) == 1U;
  if (keep_last && !size) {
    throw Failure(reason::invalid_option,
                  "--keep-last (keep_last=) keeps the newest records within --max-size "
                  "(max_size=). Give that too.");
  }
  // SASS counts are totals over the whole run, and have no newest part.
  if (size) options.size = {*size, keep_last && !options.has_pass("sass")};
  if (const auto bytes = settings.number(
          "GPUFL_MAX_MEMORY", "--max-memory, in bytes (32 MiB or more),", 32 << 20, unlimited)) {
    options.memory = {*bytes};
  }
  if (const auto ms = settings.number("GPUFL_HANG_AFTER_MS", "--hang-after, in milliseconds,", 0,
                                      1'000'000'000)) {
    options.hang_after = std::chrono::milliseconds(*ms);
  }
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

Options Options::parse(const char* const* overrides) {
  const Settings settings(overrides);
  Options options;

  if (const auto names = split(settings.text("GPUFL_PASSES"), ','); !names.empty()) {
    options.passes = parse_passes(names);
  }
  // Beside either other pass, CUPTI reports success and counts nothing.
  if (options.has_pass("sass") && options.passes.size() > 1) {
    throw Failure(reason::invalid_option,
                  "The sass pass cannot share a run with another pass. Capture it on its own, or "
                  "use `gpufl launch`, which runs the program once more for it.");
  }
  options.output = settings.text("GPUFL_OUTPUT");
  options.run = settings.number("GPUFL_RUN", "The run number", 0, 999).value_or(0);
  if (const auto ms = settings.number("GPUFL_INJECT_LAUNCH_WAIT_MS", "The deadline in milliseconds",
                                      1, GPUFL_MAX_INIT_TIMEOUT_MS)) {
    options.init_timeout = std::chrono::milliseconds(*ms);
  }
  if (const auto period =
          settings.number("GPUFL_SAMPLING_PERIOD", "--sampling-period N, for 2^N cycles,", 5, 31)) {
    options.sampling_period = static_cast<uint32_t>(*period);
  }
  for (const auto& metric : split(settings.text("GPUFL_SASS_METRICS"), ',')) {
    const bool whole_name = metric.find("__") != std::string::npos;
    add_once(options.sass_metrics, whole_name ? metric : "smsp__sass_" + metric);
  }
  options.memory_metrics =
      settings.number("GPUFL_MEMORY_METRICS", "--no-memory-metrics", 0, 1) != 0U;
  options.host_calls = settings.number("GPUFL_HOST_CALLS", "--no-host-calls", 0, 1) != 0U;
  options.bounds = parse_bounds(settings);
  parse_limits(settings, options);
  options.launch = settings.text("GPUFL_LAUNCH");
  options.windows = {settings.text("GPUFL_SWITCH"),
                     settings.number("GPUFL_PROFILER_API", "--capture-range", 0, 1) == 1U};
  options.cupti = {settings.text("GPUFL_CUPTI_PATH"),
                   split(settings.text("GPUFL_CUPTI_DIRS"), ':')};
  options.reset_cupti = settings.number("GPUFL_RESET_CUPTI", "reset_cupti", 0, 1) == 1U;
  options.detach_cupti = settings.number("GPUFL_DETACH_CUPTI", "--detach-cupti", 0, 1) == 1U;
  options.exclusive = settings.number("GPUFL_EXCLUSIVE", "--exclusive", 0, 1) == 1U;
  options.await_launcher = settings.text("GPUFL_AWAIT_LAUNCHER") == "1";
  const bool stays_subscribed = options.passes != Options().passes || options.windows.profiler_api;
  if (options.detach_cupti && options.windows.any() && stays_subscribed) {
    throw Failure(reason::invalid_option,
                  "Between windows, CUPTI can be detached only with the kernel pass alone, and "
                  "without --capture-range.");
  }
  return options;
}

bool Options::has_pass(std::string_view name) const {
  return std::find(passes.begin(), passes.end(), name) != passes.end();
}

uint64_t Options::cubin_bytes() const {
  return has_pass("pcsampling") || has_pass("sass") ? size.bytes / 4 : 0;
}

Json Options::describe() const {
  Json json;
  if (has_pass("kernel")) json.flag("host_calls", host_calls).flag("ranges", true);
  if (exclusive && has_pass("kernel")) json.flag("exclusive", true);
  if (detach_cupti) json.flag("detach_cupti", true);
  if (has_pass("pcsampling")) json.number("sampling_period", sampling_period);
  if (has_pass("sass")) {
    json.list("sass_metrics", sass_metrics);
    if (!bounds.kernel_pattern.empty()) json.text("kernel", bounds.kernel_pattern);
    if (!bounds.skipped_pattern.empty()) json.text("skip_kernel", bounds.skipped_pattern);
    if (bounds.skip > 0) json.number("launch_skip", bounds.skip);
    if (bounds.count) json.number("launch_count", *bounds.count);
  }
  if (size.bytes != SizeLimit().bytes) json.number("max_size", size.bytes);
  if (size.keep_last) json.flag("keep_last", true);
  if (windows.any()) json.text("windows", windows.profiler_api ? "cuda-profiler-api" : "launcher");
  return json;
}

}  // namespace gpufl
