// The runtime's entry points for streams, events and graphs.
#include "cudart/runtime.h"

using namespace gpusim;

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return forward_to(cuStreamCreateWithPriority, stream, flags, priority);
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return forward_to(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return forward_to(cuStreamGetPriority, stream, priority);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return forward_to(cuStreamDestroy, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return forward_to(cuStreamSynchronize, stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return forward_to(cuStreamQuery, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return forward_to(cuStreamWaitEvent, stream, event, flags);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return forward_to(cuLaunchHostFunc, stream, function, data);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return forward_to(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return forward_to(cuEventDestroy, event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return forward_to(cuEventRecord, event, stream);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags == cudaEventRecordDefault) return cudaEventRecord(event, stream);
  return enter_runtime(__func__,
                       [](Driver&) { fail(CUDA_ERROR_NOT_SUPPORTED, "external events are not simulated"); });
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return forward_to(cuEventQuery, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return forward_to(cuEventSynchronize, event); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return forward_to(cuEventElapsedTime, milliseconds, start, end);
}

// PyTorch 2.11 fills its generator's state here, and counts on that being done before a replay in another
// stream.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (const cudaError_t status = cudaStreamQuery(stream); status != cudaSuccess) return status;
  return forward_to(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return forward_to(cuStreamEndCapture, stream, graph);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return noted(cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  return enter_runtime(__func__, [&](Driver& state) {
    const Stream& source = state.stream(stream);
    out(status) = source.is_capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    if (!source.is_capturing()) return;
    // Captured work runs in the order of issue, so the next needs no edge from any node.
    if (nodes) *nodes = nullptr;
    if (edges) *edges = nullptr;
    if (count) *count = 0;
    if (graph) *graph = source.capture->graph;
    if (id) *id = source.capture->id;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return enter_runtime(__func__, [&](Driver& state) {
    if (nodes) fail(CUDA_ERROR_NOT_SUPPORTED, "a graph's nodes can only be counted");
    out(count) = state.graphs[graph].size();
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return forward_to(cuGraphInstantiate, executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return forward_to(cuGraphLaunch, executable, stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return forward_to(cuGraphDestroy, graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return forward_to(cuGraphExecDestroy, executable);
}
