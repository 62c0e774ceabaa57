// NVTX names stretches of a program for a profiler. None listens here, so nothing is done.
#pragma once

#include <stdint.h>

#define NVTX_VERSION 3
#define NVTX_EVENT_ATTRIB_STRUCT_SIZE ((uint16_t)sizeof(nvtxEventAttributes_t))

using nvtxRangeId_t = uint64_t;
using nvtxDomainHandle_t = struct nvtxDomainRegistration_st*;
enum nvtxColorType_t { NVTX_COLOR_UNKNOWN, NVTX_COLOR_ARGB };
enum nvtxMessageType_t { NVTX_MESSAGE_UNKNOWN, NVTX_MESSAGE_TYPE_ASCII, NVTX_MESSAGE_TYPE_UNICODE };

struct nvtxEventAttributes_t {
  uint16_t version, size;
  uint32_t category;
  int32_t colorType;
  uint32_t color;
  int32_t payloadType, reserved0;
  union {
    uint64_t ullValue;
    int64_t llValue;
    double dValue;
  } payload;
  int32_t messageType;
  union {
    const char* ascii;
    const wchar_t* unicode;
  } message;
};

#define OPBOOK_IGNORED(Result, name) \
  template <class... Arguments>      \
  Result name(const Arguments&...) { \
    return Result();                 \
  }

extern "C++" {
OPBOOK_IGNORED(int, nvtxRangePushA)
OPBOOK_IGNORED(int, nvtxRangePushW)
OPBOOK_IGNORED(int, nvtxRangePushEx)
OPBOOK_IGNORED(int, nvtxRangePop)
OPBOOK_IGNORED(nvtxRangeId_t, nvtxRangeStartA)
OPBOOK_IGNORED(nvtxRangeId_t, nvtxRangeStartW)
OPBOOK_IGNORED(nvtxRangeId_t, nvtxRangeStartEx)
OPBOOK_IGNORED(void, nvtxRangeEnd)
OPBOOK_IGNORED(void, nvtxMarkA)
OPBOOK_IGNORED(void, nvtxMarkW)
OPBOOK_IGNORED(void, nvtxMarkEx)
OPBOOK_IGNORED(void, nvtxNameCategoryA)
OPBOOK_IGNORED(void, nvtxNameOsThreadA)
OPBOOK_IGNORED(void, nvtxNameCudaDeviceA)
OPBOOK_IGNORED(void, nvtxNameCudaStreamA)
OPBOOK_IGNORED(void, nvtxNameCudaEventA)
OPBOOK_IGNORED(nvtxDomainHandle_t, nvtxDomainCreateA)
OPBOOK_IGNORED(void, nvtxDomainDestroy)
OPBOOK_IGNORED(void, nvtxDomainMarkEx)
OPBOOK_IGNORED(int, nvtxDomainRangePushEx)
OPBOOK_IGNORED(int, nvtxDomainRangePop)
}

#define nvtxRangePush nvtxRangePushA
#define nvtxRangeStart nvtxRangeStartA
#define nvtxMark nvtxMarkA
#define nvtxNameOsThread nvtxNameOsThreadA
#define nvtxNameCudaStream nvtxNameCudaStreamA
