// Runtime calls for device and pinned memory, copies and the cudaMallocAsync pool.
#include "runtime.h"

using namespace sim;

namespace {

std::string read_device(const char* from, size_t size) {
  std::string bytes(size, 0);
  for (auto& [at, copy] : copies) {
    const char *first = std::max(from, at), *last = std::min(from + size, at + copy.size());
    if (first < last) memcpy(&bytes[first - from], &copy[first - at], last - first);
  }
  return bytes;
}

cudaError_t allocate(void** out, size_t size, Device* device) {
  if (device && size > device->total - device->used) return fail(cudaErrorMemoryAllocation);
  if (device) device->used += size, device->allocated += size;
  if (device) device->peak_allocated = std::max(device->peak_allocated, device->allocated);
  allocations[(char*)(*out = map_pages(size))] = {device, size};
  return cudaSuccess;
}

cudaError_t release(void* pointer) {
  auto found = allocations.find((char*)pointer);
  if (found == allocations.end()) return pointer ? fail(cudaErrorInvalidValue) : cudaSuccess;
  auto [device, size] = found->second;
  if (device) device->used -= size, device->allocated -= size;
  munmap(pointer, size);
  allocations.erase(found);
  return cudaSuccess;
}

}  // namespace

EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  ENTER;
  NEEDS_CUDA;
  *total = context().total, *free = breaks("free") ? 0 : *total - context().used;
  return cudaSuccess;
}
EXPORT cudaError_t cudaMalloc(void** out, size_t size) {
  ENTER;
  NEEDS_CUDA;
  UNSAFE_IN_CAPTURE();
  if (long delay = setting("CUDASIM_MALLOC_US", 0)) guard.unlock(), usleep(delay), guard.lock();
  return allocate(out, size, &context());
}
EXPORT cudaError_t cudaFree(void* pointer) {
  ENTER;
  UNSAFE_IN_CAPTURE();
  context();
  return release(pointer);
}
EXPORT cudaError_t cudaHostAlloc(void** out, size_t size, unsigned) {
  ENTER;
  NEEDS_CUDA;
  context();
  return allocate(out, size, nullptr);
}
EXPORT cudaError_t cudaFreeHost(void* pointer) {
  ENTER;
  return release(pointer);
}
EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  ENTER;
  *out = {};
  auto after = allocations.upper_bound((char*)pointer);
  if (after == allocations.begin()) return cudaSuccess;
  auto& [start, allocation] = *--after;
  if (pointer >= start + allocation.size) return cudaSuccess;
  auto& order = visible();
  out->type = allocation.device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  if (allocation.device)
    out->device = std::find(order.begin(), order.end(), allocation.device) - order.begin();
  return cudaSuccess;
}
// Only small transfers move bytes: kernels compute nothing, so bulk data would only cost RAM.
EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
  ENTER;
  if (size <= MiB) {
    bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
    bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
    auto bytes = from_device ? read_device((char*)from, size) : std::string((char*)from, size);
    if (to_device)
      copies.emplace_back((char*)to, std::move(bytes));
    else
      bytes.copy((char*)to, size);
    if (copies.size() > 32) copies.pop_front();
  }
  return enqueue(stream, size / 25e9);
}
EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind, 0);
}
EXPORT cudaError_t cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size,
                                       cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}
EXPORT cudaError_t cudaMemsetAsync(void*, int, size_t size, cudaStream_t stream) {
  ENTER;
  copies.clear();
  return enqueue(stream, size / 1e12);
}
EXPORT cudaError_t cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, 0);
}

// The cudaMallocAsync backend. A pool is its device and caches nothing, so reserved equals used.
EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* out, int index) {
  *out = (cudaMemPool_t)visible().at(index);
  return cudaSuccess;
}
EXPORT cudaError_t cudaMallocAsync(void** out, size_t size, cudaStream_t stream) {
  ENTER;
  return allocate(out, size, visible()[resolve(stream).device]);
}
EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) {
  ENTER;
  return release(pointer);
}
EXPORT cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr name, void* value) {
  ENTER;
  bool peak = name == cudaMemPoolAttrUsedMemHigh || name == cudaMemPoolAttrReservedMemHigh;
  *(uint64_t*)value = peak ? ((Device*)pool)->peak_allocated : ((Device*)pool)->allocated;
  return cudaSuccess;
}
EXPORT cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr name, void*) {
  ENTER;
  if (name == cudaMemPoolAttrUsedMemHigh) ((Device*)pool)->peak_allocated = ((Device*)pool)->allocated;
  return cudaSuccess;
}
EXPORT cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }
EXPORT cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc*, size_t) {
  return cudaSuccess;
}
