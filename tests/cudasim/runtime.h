// State and rules that the stand-ins for the CUDA runtime and driver share.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <set>

#include "machine.h"

struct CUstream_st {
  int device = 0, priority = 0;
  unsigned long long id = 0;
  double busy_until = 0;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id capturer;
};
struct CUevent_st {
  double done_at = 0;
  bool has_timing = true;
};

namespace sim {

struct Allocation {
  Device* device;  // null for pinned host memory
  size_t size;
};
struct LaunchConfig {
  dim3 grid, block;
  size_t shared;
  void* stream;
};

inline auto& allocations = *new std::map<char*, Allocation>;
inline auto& capturing = *new std::set<CUstream_st*>;
inline auto& spin_kernels = *new std::set<const void*>;
// Device memory reads as zeros, but for the latest small copies since the last kernel. DDP needs those back;
// anything older would pass for a kernel's result, such as the length of nonzero().
inline auto& copies = *new std::deque<std::pair<const char*, std::string>>;
inline unsigned long long next_stream_id = 13;
inline thread_local int current = 0;
inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
inline thread_local LaunchConfig launch_config;

inline cudaError_t fail(cudaError_t error) { return last_error = error; }
inline std::vector<Device*>& visible() { return machine().start(), machine().visible; }
inline cudaError_t start() {
  if (machine().forked) return cudaErrorInitializationError;
  return visible().empty() ? cudaErrorNoDevice : cudaSuccess;
}
#define NEEDS_CUDA \
  if (cudaError_t error = start()) return fail(error)
inline bool exists(int index) { return index >= 0 && index < (int)visible().size(); }

// The current device, with its primary context created as the real runtime would.
inline Device& context() {
  Device& device = *visible().at(current);
  if (!device.has_context)
    device.has_context = true, device.used = std::min(device.total, device.used + kContextBytes);
  return device;
}

inline CUstream_st& resolve(cudaStream_t stream) {
  static auto* defaults = new std::map<int, CUstream_st>;
  if ((uintptr_t)stream > 2) return *stream;
  context();
  CUstream_st& fallback = (*defaults)[current];
  fallback.device = current, fallback.id = 7;
  return fallback;
}

// CUDA's capture rule: an unsafe call fails, and ruins the capture, unless the thread's mode allows it.
inline bool breaks_capture(CUstream_st* target = nullptr) {
  bool broke = false;
  for (auto* stream : capturing) {
    bool own = stream->capturer == std::this_thread::get_id() && stream->mode != cudaStreamCaptureModeRelaxed;
    bool global = stream->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (stream == target || global || (own && thread_mode != cudaStreamCaptureModeRelaxed))
      stream->capture = cudaStreamCaptureStatusInvalidated, broke = true;
  }
  return broke;
}
#define UNSAFE_IN_CAPTURE(...) \
  if (breaks_capture(__VA_ARGS__)) return fail(cudaErrorStreamCaptureUnsupported)

inline cudaError_t enqueue(cudaStream_t handle, double seconds) {
  CUstream_st& stream = resolve(handle);
  if (stream.capture == cudaStreamCaptureStatusInvalidated) return fail(cudaErrorStreamCaptureInvalidated);
  if (stream.capture == cudaStreamCaptureStatusActive) return cudaSuccess;
  double from = std::max(now(), stream.busy_until);
  stream.busy_until = from + seconds;
  Device& device = *visible()[stream.device];
  device.busy_seconds += std::max(0.0, stream.busy_until - std::max(from, device.busy_until));
  device.busy_until = std::max(device.busy_until, stream.busy_until);
  return cudaSuccess;
}

inline cudaError_t launch(const void* kernel, void** args, cudaStream_t stream) {
  static const double usual = setting("CUDASIM_KERNEL_US", 5) * 1e-6;
  copies.clear();
  return enqueue(stream, spin_kernels.count(kernel) ? *(int64_t*)args[0] / kClockHz : usual);
}

inline cudaError_t wait_until(double time, std::unique_lock<std::recursive_mutex>& guard) {
  guard.unlock();
  std::this_thread::sleep_for(std::chrono::duration<double>(time - now()));
  return cudaSuccess;
}

// Untouched pages cost no RAM, so a simulated device may be larger than the host.
inline char* map_pages(size_t size) {
  constexpr size_t alignment = 2 * MiB;
  char* raw = (char*)mmap(0, size + alignment, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (raw == MAP_FAILED) perror("cudasim: mmap"), abort();
  size_t lead = -(uintptr_t)raw % alignment, page = getpagesize();
  munmap(raw, lead);
  munmap(raw + lead + (size + page - 1) / page * page, alignment - lead);
  return raw + lead;
}

}  // namespace sim
