// Runtime calls for errors, versions and devices.
#include "runtime.h"

using namespace sim;

EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
EXPORT cudaError_t cudaPeekAtLastError() { return last_error; }
EXPORT cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
EXPORT cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceCount(int* n) {
  ENTER;
  *n = 0;
  NEEDS_CUDA;
  *n = visible().size();
  return cudaSuccess;
}
EXPORT cudaError_t cudaGetDevice(int* index) {
  ENTER;
  NEEDS_CUDA;
  *index = current;
  return cudaSuccess;
}
EXPORT cudaError_t cudaSetDevice(int index) {
  ENTER;
  NEEDS_CUDA;
  if (!exists(index)) return fail(cudaErrorInvalidDevice);
  current = index, context();
  return cudaSuccess;
}
EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int index) {
  ENTER;
  if (!exists(index)) return fail(cudaErrorInvalidDevice);
  if (breaks("context")) visible()[index]->has_context = true;
  const Device& device = *visible()[index];
  *p = {};
  strcpy(p->name, device.name.c_str());
  memset(p->uuid.bytes, 0x51, 16), memset(p->uuid.bytes, device.physical, 2);
  p->uuid.bytes[2] += device.slice;
  p->totalGlobalMem = device.total, p->pciBusID = 16 + device.physical;
  p->major = 8, p->multiProcessorCount = 108, p->warpSize = 32, p->l2CacheSize = 40 * MiB,
  p->memoryBusWidth = 5120;
  p->maxThreadsPerBlock = 1024, p->maxThreadsPerMultiProcessor = 2048, p->maxBlocksPerMultiProcessor = 32;
  p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024, p->maxThreadsDim[2] = 64;
  p->maxGridSize[0] = INT32_MAX, p->maxGridSize[1] = p->maxGridSize[2] = 65535;
  p->sharedMemPerBlock = 49152, p->sharedMemPerBlockOptin = 166912, p->sharedMemPerMultiprocessor = 167936;
  p->regsPerBlock = p->regsPerMultiprocessor = 65536, p->unifiedAddressing = 1;
  return cudaSuccess;
}
EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrClockRate:
      *value = kClockHz / 1000;
      break;
    case cudaDevAttrMemoryClockRate:
      *value = 1215000;
      break;
    case cudaDevAttrComputeCapabilityMajor:
      *value = 8;
      break;
    case cudaDevAttrComputeCapabilityMinor:
      *value = 0;
      break;
    case cudaDevAttrMultiProcessorCount:
      *value = 108;
      break;
    case cudaDevAttrMaxGridDimX:
      *value = INT32_MAX;
      break;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      *value = 49152;
      break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      *value = 166912;
      break;
    default:
      *value = 1;
  }
  return cudaSuccess;
}
EXPORT cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int index) {
  ENTER;
  snprintf(text, size, "%s", visible().at(index)->bus_id().c_str() + 4);
  return cudaSuccess;
}
EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int a, int b) {
  *can = a != b;
  return cudaSuccess;
}
EXPORT cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
EXPORT cudaError_t cudaDeviceSynchronize() {
  ENTER;
  // It would wait for the capturing stream too, which no mode allows.
  for (auto* stream : capturing)
    if (stream->device == current) UNSAFE_IN_CAPTURE(stream);
  UNSAFE_IN_CAPTURE();
  return wait_until(context().busy_until, guard);
}
