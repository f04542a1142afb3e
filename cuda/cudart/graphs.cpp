// Streams, events and graphs. Work is done as it is queued, unless a graph captures it.
#include "cudart.h"

struct CUgraphNode_st {
  Work work;
  std::vector<cudaGraphNode_t> after;
};
struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  std::vector<Work> in_order;
};
struct CUstream_st {};
struct CUevent_st {
  double recorded_ms = -1;
  cudaGraph_t captured = nullptr;
};

namespace emu::cudart {
namespace {

std::map<cudaStream_t, cudaGraph_t> capturing;

cudaError_t add_node(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count, Work work) {
  return *node = &graph->nodes.emplace_back(CUgraphNode_st{work, {after, after + count}}), cudaSuccess;
}

void add_in_order(cudaGraphNode_t node, std::set<cudaGraphNode_t>& seen, std::vector<Work>& order) {
  if (!seen.insert(node).second) return;
  for (cudaGraphNode_t earlier : node->after) add_in_order(earlier, seen, order);
  order.push_back(node->work);
}

Work on_host(cudaHostFn_t function, void* data) {
  return [=] { emu_synchronize(), function(data); };
}

}  // namespace

cudaError_t submit(cudaStream_t stream, Work work) {
  cudaGraphNode_t node;
  return capturing.count(stream) ? add_node(&node, capturing[stream], nullptr, 0, work) : (work(), cudaSuccess);
}

}  // namespace emu::cudart

cudaError_t cudaDeviceSynchronize() {
  if (!capturing.empty()) refuse("the host waits for the device while a graph is being captured, which CUDA refuses");
  return emu_synchronize(), cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = new CUstream_st, cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return cudaStreamCreate(stream); }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = *greatest = 0, cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return capturing.count(stream) ? cudaDeviceSynchronize() : (emu_synchronize(), cudaSuccess); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto same = [&](const auto& capture) { return capture.second == event->captured; };
  if (std::any_of(capturing.begin(), capturing.end(), same)) capturing[stream] = event->captured;
  return cudaSuccess;
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) { return submit(stream, on_host(function, data)); }
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
  return cudaStreamSynchronize(stream), function(stream, cudaSuccess, data), cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = new CUevent_st, cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return emu_synchronize(), cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return *event = {now.tv_sec * 1e3 + now.tv_nsec * 1e-6, capturing.count(stream) ? capturing[stream] : nullptr}, cudaSuccess;
}
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (start->recorded_ms < 0 || end->recorded_ms < 0) return emu_error(cudaErrorInvalidResourceHandle);
  return *ms = end->recorded_ms - start->recorded_ms, cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (!stream || stream == cudaStreamLegacy) refuse("the default stream cannot be captured; use one from cudaStreamCreate");
  return cudaGraphCreate(&capturing[stream], 0);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!capturing.count(stream)) refuse("cudaStreamEndCapture is given a stream that is not being captured");
  *graph = capturing[stream];
  for (auto at = capturing.begin(); at != capturing.end();) at = at->second == *graph ? capturing.erase(at) : std::next(at);
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return *status = capturing.count(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) { return *graph = new CUgraph_st, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  size_t found = 0;
  for (CUgraphNode_st& node : graph->nodes) {
    if (!nodes) ++found;
    else if (found < *count) nodes[found++] = &node;
  }
  return *count = found, cudaSuccess;
}

#define EMU_NODE cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count
cudaError_t cudaGraphAddEmptyNode(EMU_NODE) { return add_node(node, graph, after, count, [] {}); }
cudaError_t cudaGraphAddHostNode(EMU_NODE, const cudaHostNodeParams* host) {
  return add_node(node, graph, after, count, on_host(host->fn, host->userData));
}
cudaError_t cudaGraphAddKernelNode(EMU_NODE, const cudaKernelNodeParams* k) {
  return add_node(node, graph, after, count, launching(k->func, k->gridDim, k->blockDim, k->kernelParams, k->sharedMemBytes));
}
cudaError_t cudaGraphAddMemcpyNode(EMU_NODE, const cudaMemcpy3DParms* copy) { return add_node(node, graph, after, count, copying(*copy)); }
cudaError_t cudaGraphAddMemcpyNode1D(EMU_NODE, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return add_node(node, graph, after, count, copying(to, 0, from, 0, bytes, 1, kind));
}
cudaError_t cudaGraphAddMemsetNode(EMU_NODE, const cudaMemsetParams* given) {
  return add_node(node, graph, after, count, [set = *given] {
    for (size_t row = 0; row < set.height; ++row) {
      char* start = static_cast<char*>(set.dst) + row * set.pitch;
      emu_set(start, 0, set.width * set.elementSize);
      for (size_t i = 0; i < set.width; ++i) memcpy(start + i * set.elementSize, &set.value, set.elementSize);
    }
  });
}
#if CUDART_VERSION >= 13000
cudaError_t cudaGraphAddDependencies(cudaGraph_t, const cudaGraphNode_t* from, const cudaGraphNode_t* to, const cudaGraphEdgeData*, size_t count) {
#else
cudaError_t cudaGraphAddDependencies(cudaGraph_t, const cudaGraphNode_t* from, const cudaGraphNode_t* to, size_t count) {
#endif
  for (size_t i = 0; i < count; ++i) to[i]->after.push_back(from[i]);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  std::set<cudaGraphNode_t> seen;
  *ready = new CUgraphExec_st;
  for (CUgraphNode_st& node : graph->nodes) add_in_order(&node, seen, (*ready)->in_order);
  return cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) { return cudaGraphInstantiate(ready, graph); }
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) { return delete ready, cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  for (const Work& work : ready->in_order) submit(stream, work);
  return cudaSuccess;
}
