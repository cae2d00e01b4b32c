// Kernels take time and compute nothing; torch.cuda._sleep(cycles) lasts as long as it asks.
#include "runtime.h"

using namespace sim;

EXPORT void** __cudaRegisterFatBinary(void* binary) { return (void**)binary; }
EXPORT void __cudaRegisterFatBinaryEnd(void**) {}
EXPORT void __cudaUnregisterFatBinary(void**) {}
EXPORT void __cudaRegisterVar() {}
EXPORT void __cudaRegisterFunction(void**, const char* host, char*, const char* name) {
  // Loading a library makes thousands of these calls, and must not make the machine.
  if (strstr(name, "spin_kernel")) spin_kernels.insert(host);
}
EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  launch_config = {grid, block, shared, stream};
  return 0;
}
EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = launch_config.grid, *block = launch_config.block, *shared = launch_config.shared,
  *stream = launch_config.stream;
  return cudaSuccess;
}
EXPORT cudaError_t __cudaGetKernel(const void** kernel, const void* host) {
  *kernel = host;
  return cudaSuccess;
}
EXPORT cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** args, size_t,
                                    cudaStream_t stream) {
  ENTER;
  return launch(kernel, args, stream);
}
EXPORT cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared,
                                      cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, args, shared, stream);
}
EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** args) {
  ENTER;
  return launch(kernel, args, config->stream);
}
EXPORT cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void*) {
  *out = {};
  out->maxThreadsPerBlock = 1024, out->numRegs = 32, out->binaryVersion = out->ptxVersion = 80;
  return cudaSuccess;
}
EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                          size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}
