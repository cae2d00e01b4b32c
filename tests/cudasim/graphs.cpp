// Graph capture, on one stream at a time.
#include "runtime.h"

using namespace sim;

EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (!breaks("relaxed")) std::swap(*mode, thread_mode);
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  ENTER;
  stream->capture = cudaStreamCaptureStatusActive, stream->mode = mode,
  stream->capturer = std::this_thread::get_id();
  capturing.insert(stream);
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  ENTER;
  capturing.erase(stream);
  bool whole = std::exchange(stream->capture, cudaStreamCaptureStatusNone) == cudaStreamCaptureStatusActive;
  *graph = whole ? (cudaGraph_t)stream : nullptr;
  return whole ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}
EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  ENTER;
  *status = resolve(stream).capture;
  return cudaSuccess;
}
EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                            unsigned long long* id, cudaGraph_t* graph,
                                            const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                            const cudaGraphEdgeData**,
#endif
                                            size_t* dependencies) {
  ENTER;
  *status = resolve(stream).capture;
  if (id) *id = resolve(stream).id;
  if (graph) *graph = (cudaGraph_t)stream;
  if (dependencies) *dependencies = 0;
  return cudaSuccess;
}
EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* n) {
  *n = 1;
  return cudaSuccess;
}
EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t graph,
                                                 unsigned long long) {
  *out = (cudaGraphExec_t)graph;
  return cudaSuccess;
}
EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(out, graph, flags);
}
EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  ENTER;
  return launch(nullptr, nullptr, stream);
}
EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
