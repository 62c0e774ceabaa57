// Parts of CUDA's runtime that the simulator lacks, and torch's headers mention. cuda_runtime.h
// includes this if it can find it.
#pragma once

using cudaUserObject_t = struct CUuserObject_st*;
constexpr unsigned cudaEventRecordExternal = 1, cudaEventWaitExternal = 1;
constexpr unsigned cudaUserObjectNoDestructorSync = 1, cudaGraphUserObjectMove = 1;

template <class... Edges>
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph, decltype(nullptr),
                                     Edges...) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph);
}
#define cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) {
  return cudaSuccess;
}

// These always fail.

struct cudaIpcEventHandle_t {
  char reserved[64];
};

#define OPBOOK_NOT_SUPPORTED(name) \
  template <class... Arguments>    \
  cudaError_t name(Arguments...) { \
    return cudaErrorNotSupported;  \
  }
OPBOOK_NOT_SUPPORTED(cudaIpcGetEventHandle)
OPBOOK_NOT_SUPPORTED(cudaIpcOpenEventHandle)
OPBOOK_NOT_SUPPORTED(cudaUserObjectCreate)
OPBOOK_NOT_SUPPORTED(cudaUserObjectRelease)
OPBOOK_NOT_SUPPORTED(cudaGraphRetainUserObject)
