// Runtime calls for streams and events.
#include "runtime.h"

using namespace sim;

EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  ENTER;
  context();
  *least = 0, *greatest = -5;
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int priority) {
  ENTER;
  context();
  *out = new CUstream_st{current, priority, next_stream_id++};
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* out, unsigned flags) {
  return cudaStreamCreateWithPriority(out, flags, 0);
}
EXPORT cudaError_t cudaStreamCreate(cudaStream_t* out) { return cudaStreamCreateWithPriority(out, 0, 0); }
// Poisoned, not freed: a later use of the handle, which is undefined on a real driver, aborts here.
EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  ENTER;
  stream->device = -1;
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  ENTER;
  *priority = resolve(stream).priority;
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  ENTER;
  *id = resolve(stream).id;
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  ENTER;
  if (long delay = setting("CUDASIM_QUERY_US", 0)) guard.unlock(), usleep(delay), guard.lock();
  if (breaks("query")) return cudaSuccess;
  if (resolve(stream).device < 0) fprintf(stderr, "cudasim: query of a destroyed stream\n"), abort();
  UNSAFE_IN_CAPTURE(&resolve(stream));
  return now() >= resolve(stream).busy_until ? cudaSuccess : cudaErrorNotReady;
}
EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ENTER;
  UNSAFE_IN_CAPTURE(&resolve(stream));
  return wait_until(resolve(stream).busy_until, guard);
}
EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  ENTER;
  resolve(handle).busy_until = std::max(resolve(handle).busy_until, event->done_at);
  return cudaSuccess;
}
EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned flags) {
  ENTER;
  context();
  *out = new CUevent_st{0, !(flags & cudaEventDisableTiming)};
  return cudaSuccess;
}
EXPORT cudaError_t cudaEventCreate(cudaEvent_t* out) { return cudaEventCreateWithFlags(out, 0); }
EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  ENTER;
  delete event;
  return cudaSuccess;
}
EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ENTER;
  event->done_at = std::max(now(), resolve(stream).busy_until);
  return cudaSuccess;
}
EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  ENTER;
  UNSAFE_IN_CAPTURE();
  return now() >= event->done_at ? cudaSuccess : cudaErrorNotReady;
}
EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ENTER;
  UNSAFE_IN_CAPTURE();
  return wait_until(event->done_at, guard);
}
EXPORT cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  ENTER;
  if (!start->has_timing || !end->has_timing) return fail(cudaErrorInvalidResourceHandle);
  *ms = (end->done_at - start->done_at) * 1e3;
  return now() >= end->done_at ? cudaSuccess : cudaErrorNotReady;
}
