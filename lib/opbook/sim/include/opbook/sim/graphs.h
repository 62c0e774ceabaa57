// Graphs. They are made by capture: a function that adds one node captures one call.
#pragma once

#include "overloads.h"

struct cudaKernelNodeParams {
  void* func;
  dim3 gridDim, blockDim;
  unsigned sharedMemBytes;
  void **kernelParams, **extra;
};
struct cudaMemsetParams {
  void* dst;
  size_t pitch;
  unsigned value, elementSize;
  size_t width, height;
};
struct cudaHostNodeParams {
  cudaHostFn_t fn;
  void* userData;
};

#pragma GCC visibility push(default)
namespace opbook::sim {
// Makes one node of all that `issue` gives its stream.
extern "C" cudaError_t opbook_add_node(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* after, size_t count,
                                       cudaError_t (*issue)(const void*, cudaStream_t),
                                       const void*);
// Takes the last node away, and has `node` do its work.
extern "C" cudaError_t opbook_replace_node(cudaGraph_t graph, cudaGraphNode_t node);
}  // namespace opbook::sim
#pragma GCC visibility pop

#define OPBOOK_NODE_PLACE \
  cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count
#define OPBOOK_ADD_NODE(Given, call)                                           \
  opbook::sim::opbook_add_node(                                                \
      node, graph, after, count,                                               \
      [](const void* erased, [[maybe_unused]] cudaStream_t stream) {           \
        [[maybe_unused]] const Given& it = *static_cast<const Given*>(erased); \
        return call;                                                           \
      },                                                                       \
      given)

inline cudaError_t cudaGraphAddKernelNode(OPBOOK_NODE_PLACE, const cudaKernelNodeParams* given) {
  return OPBOOK_ADD_NODE(cudaKernelNodeParams,
                         cudaLaunchKernel((const void*)it.func, it.gridDim, it.blockDim,
                                          it.kernelParams, it.sharedMemBytes, stream));
}
inline cudaError_t cudaGraphAddMemcpyNode(OPBOOK_NODE_PLACE, const cudaMemcpy3DParms* given) {
  return OPBOOK_ADD_NODE(cudaMemcpy3DParms, cudaMemcpy3DAsync(&it, stream));
}
inline cudaError_t cudaGraphAddMemcpyNode1D(OPBOOK_NODE_PLACE, void* to, const void* from,
                                            size_t bytes, cudaMemcpyKind kind) {
  const cudaMemcpy3DParms box = {nullptr, {},          {(void*)from, bytes}, nullptr,
                                 {},      {to, bytes}, {bytes, 1, 1},        kind};
  return cudaGraphAddMemcpyNode(node, graph, after, count, &box);
}
inline cudaError_t cudaGraphAddMemsetNode(OPBOOK_NODE_PLACE, const cudaMemsetParams* given) {
  if (given->elementSize > 1 && given->value)
    opbook::sim::opbook_lacks("a memset node of wide values other than 0");
  return OPBOOK_ADD_NODE(
      cudaMemsetParams,
      cudaMemset2DAsync(it.dst, it.pitch, it.value, it.width * it.elementSize, it.height, stream));
}
inline cudaError_t cudaGraphAddHostNode(OPBOOK_NODE_PLACE, const cudaHostNodeParams* given) {
  return OPBOOK_ADD_NODE(cudaHostNodeParams, cudaLaunchHostFunc(stream, it.fn, it.userData));
}
inline cudaError_t cudaGraphAddChildGraphNode(OPBOOK_NODE_PLACE, cudaGraph_t child) {
  const cudaGraph_t* given = &child;
  return OPBOOK_ADD_NODE(cudaGraph_t, cudaGraphLaunch(cudaGraphExec_t(it), stream));
}
inline cudaError_t cudaGraphAddEmptyNode(OPBOOK_NODE_PLACE) {
  const size_t* given = &count;
  return OPBOOK_ADD_NODE(size_t, cudaSuccess);
}

// To be ready to launch, a graph is only copied.
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                        unsigned long long = 0) {
  return cudaGraphClone((cudaGraph_t*)ready, graph);
}
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, cudaGraphNode_t*,
                                        char*, size_t) {
  return cudaGraphInstantiate(ready, graph);
}
inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                                 unsigned long long = 0) {
  return cudaGraphInstantiate(ready, graph);
}
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return cudaGraphDestroy(cudaGraph_t(ready));
}
inline cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t ready, cudaGraphNode_t node,
                                                    const cudaKernelNodeParams* given) {
  cudaGraphNode_t last;
  const cudaError_t error = cudaGraphAddKernelNode(&last, cudaGraph_t(ready), nullptr, 0, given);
  return error ? error : opbook::sim::opbook_replace_node(cudaGraph_t(ready), node);
}
inline cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t ready, cudaGraph_t graph, cudaGraphNode_t*,
                                       cudaGraphExecUpdateResult* result) {
  cudaGraphExecUpdateResultInfo info = {cudaGraphExecUpdateError};
  const cudaError_t error = cudaGraphExecUpdate(ready, graph, &info);
  return *result = info.result, error;
}
inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}
