// The ways by which a process comes to name another GPU's memory without a context there. What it
// imports is on a GPU that it cannot see.
#include "driver_parts.h"

using namespace fake;

struct CUmemPoolHandle_st {
  int device;
};

namespace {

constexpr int hidden_device = 100;
constexpr size_t imported_bytes = 2 << 20;

template <class Out>
CUresult import(CUpti_CallbackId call, Out* address) {
  return traced(call, 0,
                [&](uint32_t) { return allocate(address, imported_bytes, hidden_device); });
}

template <class Params>
CUresult give_pool(CUpti_CallbackId call, const Params& params, CUmemoryPool* pool, int device) {
  return traced(call, params, [&](uint32_t) { return give(pool, new CUmemPoolHandle_st{device}); });
}

}  // namespace

extern "C" {

// The real call takes the handle by value, and this one never reads it.
CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle, unsigned) {
  ENTER_WITH_CONTEXT();
  return import(CBID(cuIpcOpenMemHandle_v2), address);
}
// A handle serves as the address of its memory.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void*,
                                        CUmemAllocationHandleType) {
  ENTER();
  return import(CBID(cuMemImportFromShareableHandle), handle);
}
CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool, CUmemPoolPtrExportData*) {
  ENTER();
  return import(CBID(cuMemPoolImportPointer), address);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  ENTER();
  return give_pool(CBID(cuMemPoolCreate), cuMemPoolCreate_params{pool, properties}, pool,
                   properties->location.id);
}
CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  ENTER();
  return give_pool(CBID(cuDeviceGetMemPool), cuDeviceGetMemPool_params{pool, device}, pool, device);
}
CUresult cuMemGetDefaultMemPool(CUmemoryPool* pool, CUmemLocation* place,
                                CUmemAllocationType type) {
  ENTER();
  return give_pool(CBID(cuMemGetDefaultMemPool), cuMemGetDefaultMemPool_params{pool, place, type},
                   pool, place->id);
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream) {
  ENTER_WITH_CONTEXT();
  return allocate(address, bytes, pool->device);
}

}  // extern "C"
