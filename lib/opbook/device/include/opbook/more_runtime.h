// Parts of CUDA's runtime that the simulator lacks, and torch's headers mention. cuda_runtime.h
// includes this if it can find it.
#pragma once

// No stream is ever being captured into a graph.

using cudaGraph_t = struct CUgraph_st*;
using cudaUserObject_t = struct CUuserObject_st*;
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated,
};
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed,
};
constexpr unsigned cudaEventRecordExternal = 1, cudaEventWaitExternal = 1;
constexpr unsigned cudaUserObjectNoDestructorSync = 1, cudaGraphUserObjectMove = 1;

template <class... Results>
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status, Results...) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
#define cudaStreamIsCapturing cudaStreamGetCaptureInfo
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
