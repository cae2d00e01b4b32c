// The driver API: context state, streams, and the virtual memory calls behind expandable segments.
#include <dlfcn.h>

#include "runtime.h"

using namespace sim;

#define NEEDS_DRIVER \
  if (!machine().started || start()) return CUDA_ERROR_NOT_INITIALIZED
EXPORT CUresult cuInit(unsigned) {
  ENTER;
  return (CUresult)start();
}
EXPORT CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "simulated driver error";
  return CUDA_SUCCESS;
}
EXPORT CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}
static bool has_virtual_memory() { return setting("CUDASIM_VIRTUAL_MEMORY", 1); }
EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice) {
  *value = name == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED && has_virtual_memory();
  return CUDA_SUCCESS;
}
EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice index, unsigned* flags, int* active) {
  ENTER;
  NEEDS_DRIVER;
  if (!exists(index)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = 0, *active = visible().at(index)->has_context;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuCtxGetCurrent(CUcontext* out) {
  ENTER;
  NEEDS_DRIVER;
  Device* device = visible().at(current);
  *out = device->has_context ? (CUcontext)device : nullptr;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp*,
                                              CUmemAllocationGranularity_flags) {
  *size = 2 * MiB;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemAddressReserve(CUdeviceptr* out, size_t size, size_t, CUdeviceptr, unsigned long long) {
  if (!has_virtual_memory()) return CUDA_ERROR_NOT_SUPPORTED;
  *out = (CUdeviceptr)map_pages(size);
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
  munmap((void*)start, size);
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t size, const CUmemAllocationProp* where,
                            unsigned long long) {
  ENTER;
  Device* device = visible().at(where->location.id);
  if (size > device->total - device->used) return CUDA_ERROR_OUT_OF_MEMORY;
  device->used += size;
  *out = (CUmemGenericAllocationHandle) new Allocation{device, size};
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER;
  auto* allocation = (Allocation*)handle;
  allocation->device->used -= allocation->size;
  delete allocation;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemMap(CUdeviceptr start, size_t, size_t, CUmemGenericAllocationHandle handle,
                         unsigned long long) {
  ENTER;
  allocations[(char*)start] = *(Allocation*)handle;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  ENTER;
  allocations.erase(allocations.lower_bound((char*)start), allocations.lower_bound((char*)start + size));
  return CUDA_SUCCESS;
}
EXPORT CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** out,
                                       CUdeviceptr pointer) {
  NEEDS_DRIVER;
  cudaPointerAttributes found;
  cudaPointerGetAttributes(&found, (void*)pointer);
  for (unsigned i = 0; i < count; i++)
    *(int*)out[i] = names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE      ? found.type
                    : names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? found.device
                                                                      : 0;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) { return CUDA_SUCCESS; }
EXPORT CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return (CUresult)cudaThreadExchangeStreamCaptureMode((cudaStreamCaptureMode*)mode);
}
EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice index) {
  ENTER;
  NEEDS_DRIVER;
  if (!exists(index)) return CUDA_ERROR_INVALID_DEVICE;
  int previous = std::exchange(current, index);
  *out = (CUcontext)&context();
  current = previous;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
EXPORT CUresult cuCtxSetCurrent(CUcontext handle) {
  ENTER;
  auto& order = visible();
  current = handle ? std::find(order.begin(), order.end(), (Device*)handle) - order.begin() : 0;
  return CUDA_SUCCESS;
}
// The two APIs share handles and error numbers, but a driver call leaves the runtime's last error alone.
#define FORWARD(call)                 \
  NEEDS_DRIVER;                       \
  cudaError_t kept = last_error;      \
  CUresult result = (CUresult)(call); \
  last_error = kept;                  \
  return result
EXPORT CUresult cuStreamCreate(CUstream* out, unsigned) { FORWARD(cudaStreamCreate(out)); }
EXPORT CUresult cuStreamDestroy(CUstream stream) { FORWARD(cudaStreamDestroy(stream)); }
EXPORT CUresult cuStreamQuery(CUstream stream) { FORWARD(cudaStreamQuery(stream)); }
EXPORT CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  FORWARD(cudaStreamGetId(stream, id));
}
EXPORT CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  FORWARD(cudaStreamGetPriority(stream, priority));
}
EXPORT CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  FORWARD(cudaStreamIsCapturing(stream, (cudaStreamCaptureStatus*)status));
}
// PyTorch compiles some operators, such as prod, at their first use. NVRTC needs cuGetExportTable to exist.
EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
EXPORT CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  *out = (CUmodule)image;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char*) {
  *out = (CUfunction)module;
  return CUDA_SUCCESS;
}
EXPORT CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                               unsigned, CUstream stream, void**, void**) {
  FORWARD(cudaLaunchKernel(nullptr, {}, {}, nullptr, 0, stream));
}

// PyTorch for CUDA 12 looks these up by name, and asserts that they exist.
EXPORT CUresult cuMemExportToShareableHandle(void*, CUmemGenericAllocationHandle, CUmemAllocationHandleType,
                                             unsigned long long) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
EXPORT CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle*, void*,
                                               CUmemAllocationHandleType) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
EXPORT CUresult cuMemsetD32Async(CUdeviceptr to, unsigned, size_t count, CUstream stream) {
  FORWARD(cudaMemsetAsync((void*)to, 0, 4 * count, stream));
}
#undef cuStreamWriteValue32
EXPORT CUresult cuStreamWriteValue32(CUstream, CUdeviceptr, cuuint32_t, unsigned) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult not_simulated() { return CUDA_ERROR_NOT_SUPPORTED; }
static void* entry_point(const std::string& name) {
  for (const auto& symbol : {name + "_v2", name})
    if (void* own = dlsym(RTLD_DEFAULT, symbol.c_str())) return own;
  return (void*)not_simulated;
}
EXPORT CUresult cuGetProcAddress(const char* name, void** out, int, cuuint64_t,
                                 CUdriverProcAddressQueryResult* status) {
  *out = entry_point(name);
  if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}
EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned,
                                                    unsigned long long,
                                                    cudaDriverEntryPointQueryResult* status) {
  *out = entry_point(name);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
#if CUDART_VERSION < 13000
EXPORT cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long flags,
                                           cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, out, CUDART_VERSION, flags, status);
}
#endif
