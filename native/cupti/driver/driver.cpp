#include "cupti/driver/driver.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <memory>

#include "host/failure.h"

namespace gpufl {
namespace {

constexpr auto soname = "libcuda.so.1";

// The driver is cached here, since callbacks need it and must not take the dynamic loader's lock.
std::atomic<const Driver*> bound{nullptr};

const Driver* open_driver(int flags) {
  if (const Driver* known = bound) return known;
  void* library = dlopen(soname, RTLD_LAZY | flags);
  if (!library) return nullptr;
  auto driver = std::make_unique<Driver>();
#define X(name) \
  driver->name.address = reinterpret_cast<decltype(&::name)>(dlsym(library, GPUFL_SYMBOL(name)));
  GPUFL_DRIVER_FUNCTIONS(X)
#undef X
  driver->path = library_path(reinterpret_cast<void*>(driver->cuInit.address));
  if (driver->cuDriverGetVersion(&driver->version) != CUDA_SUCCESS) driver->version = 0;
  const Driver* first = nullptr;
  return bound.compare_exchange_strong(first, driver.get()) ? driver.release() : first;
}

std::string uuid_text(const CUuuid& uuid) {
  std::string text;
  for (size_t at = 0; at < sizeof uuid.bytes; ++at) {
    if (at == 4 || at == 6 || at == 8 || at == 10) text += '-';
    text += hex(static_cast<unsigned char>(uuid.bytes[at]), 2);
  }
  return text;
}

}  // namespace

const Driver& Driver::load() {
  const Driver* driver = open_driver(0);
  // The toolkit's link-time stub loads too, but has no version.
  if (driver && driver->version > 0) return *driver;
  throw Failure(reason::driver_not_found,
                "No NVIDIA driver was found (" +
                    (driver ? driver->path + " is only a stub" : dlerror()) +
                    "). Install the driver; in a container, pass the GPU in, as with "
                    "`docker run --gpus all`.");
}

const Driver* Driver::if_loaded() { return open_driver(RTLD_NOLOAD); }

bool Driver::initialized() const {
  int count = 0;
  return cuDeviceGetCount(&count) == CUDA_SUCCESS;
}

bool Driver::is_capturing(CUstream stream) const {
  auto status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuStreamIsCapturing(stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::string Driver::version_text() const {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string Driver::error_name(CUresult result) const {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return name ? name : "CUDA error " + std::to_string(result);
}

std::string Driver::device_uuid(int ordinal) const {
  CUdevice device = 0;
  CUuuid uuid{};
  return cuDeviceGet(&device, ordinal) || cuDeviceGetUuid(&uuid, device) ? "" : uuid_text(uuid);
}

std::vector<Json> Driver::describe_devices() const {
  // The report computes occupancy and the rated peaks from these attributes.
  static constexpr std::array limits{
      std::pair{"max_threads_per_sm", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
      std::pair{"max_blocks_per_sm", CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
      std::pair{"registers_per_sm", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
      std::pair{"shared_bytes_per_sm", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
      std::pair{"reserved_shared_bytes_per_block",
                CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK},
      std::pair{"sm_clock_khz", CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
      std::pair{"memory_clock_khz", CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
      std::pair{"memory_bus_bits", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH}};
  std::vector<Json> devices;
  int count = 0;
  cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    std::array<char, 256> name{};
    const std::string uuid = device_uuid(ordinal);
    int major = 0, minor = 0, sms = 0;
    if (cuDeviceGet(&device, ordinal) ||
        cuDeviceGetName(name.data(), static_cast<int>(name.size() - 1), device) || uuid.empty() ||
        cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) ||
        cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) ||
        cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device)) {
      continue;
    }
    Json& described =
        devices.emplace_back()
            .number("device", ordinal)
            .text("name", name.data())
            .text("uuid", uuid)
            .text("compute_capability", std::to_string(major) + "." + std::to_string(minor))
            .number("sms", sms);
    for (const auto& [key, attribute] : limits) {
      int limit = 0;
      if (!cuDeviceGetAttribute(&limit, attribute, device)) described.number(key, limit);
    }
  }
  return devices;
}

const char* Driver::function_name(CUfunction function) const {
  // The runtime launches a CUkernel in the place of a CUfunction.
  const char* name = nullptr;
  const bool named = cuFuncGetName(&name, function) == CUDA_SUCCESS ||
                     cuKernelGetName(&name, reinterpret_cast<CUkernel>(function)) == CUDA_SUCCESS;
  return named ? name : nullptr;
}

std::string library_path(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) && info.dli_fname ? info.dli_fname : "";
}

}  // namespace gpufl
