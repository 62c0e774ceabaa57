// What a program can ask about a device. The engine's models.h has the `model` that fills it in.
#pragma once

#include <stddef.h>

#include "errors.h"

// Each row is an attribute, its number, its member of cudaDeviceProp, and its value.
// clang-format off
#define OPBOOK_INT_PROPERTIES(ROW) \
  ROW(cudaDevAttrMaxThreadsPerBlock, 1, maxThreadsPerBlock, kMaxThreads) \
  ROW(cudaDevAttrWarpSize, 10, warpSize, kWarp) \
  ROW(cudaDevAttrMaxRegistersPerBlock, 12, regsPerBlock, kRegisters) \
  ROW(cudaDevAttrClockRate, 13, clockRate, model.clock_khz) \
  ROW(cudaDevAttrGpuOverlap, 15, deviceOverlap, 1) \
  ROW(cudaDevAttrMultiProcessorCount, 16, multiProcessorCount, model.multiprocessors) \
  ROW(cudaDevAttrKernelExecTimeout, 17, kernelExecTimeoutEnabled, 0) \
  ROW(cudaDevAttrIntegrated, 18, integrated, 0) \
  ROW(cudaDevAttrCanMapHostMemory, 19, canMapHostMemory, 1) \
  ROW(cudaDevAttrComputeMode, 20, computeMode, 0) \
  ROW(cudaDevAttrConcurrentKernels, 31, concurrentKernels, 1) \
  ROW(cudaDevAttrEccEnabled, 32, ECCEnabled, 1) \
  ROW(cudaDevAttrPciBusId, 33, pciBusID, device + 1) \
  ROW(cudaDevAttrPciDeviceId, 34, pciDeviceID, 0) \
  ROW(cudaDevAttrTccDriver, 35, tccDriver, 0) \
  ROW(cudaDevAttrMemoryClockRate, 36, memoryClockRate, model.memory_clock_khz) \
  ROW(cudaDevAttrGlobalMemoryBusWidth, 37, memoryBusWidth, model.bus_bits) \
  ROW(cudaDevAttrL2CacheSize, 38, l2CacheSize, model.l2_bytes) \
  ROW(cudaDevAttrMaxThreadsPerMultiProcessor, 39, maxThreadsPerMultiProcessor, model.threads_per_sm) \
  ROW(cudaDevAttrAsyncEngineCount, 40, asyncEngineCount, 3) \
  ROW(cudaDevAttrUnifiedAddressing, 41, unifiedAddressing, 1) \
  ROW(cudaDevAttrPciDomainId, 50, pciDomainID, 0) \
  ROW(cudaDevAttrComputeCapabilityMajor, 75, major, model.capability / 10) \
  ROW(cudaDevAttrComputeCapabilityMinor, 76, minor, model.capability % 10) \
  ROW(cudaDevAttrStreamPrioritiesSupported, 78, streamPrioritiesSupported, 1) \
  ROW(cudaDevAttrGlobalL1CacheSupported, 79, globalL1CacheSupported, 1) \
  ROW(cudaDevAttrLocalL1CacheSupported, 80, localL1CacheSupported, 1) \
  ROW(cudaDevAttrMaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor, kRegisters) \
  ROW(cudaDevAttrManagedMemory, 83, managedMemory, 1) \
  ROW(cudaDevAttrIsMultiGpuBoard, 84, isMultiGpuBoard, 0) \
  ROW(cudaDevAttrMultiGpuBoardGroupID, 85, multiGpuBoardGroupID, device) \
  ROW(cudaDevAttrHostNativeAtomicSupported, 86, hostNativeAtomicSupported, 0) \
  ROW(cudaDevAttrSingleToDoublePrecisionPerfRatio, 87, singleToDoublePrecisionPerfRatio, model.double_ratio) \
  ROW(cudaDevAttrPageableMemoryAccess, 88, pageableMemoryAccess, 0) \
  ROW(cudaDevAttrConcurrentManagedAccess, 89, concurrentManagedAccess, 1) \
  ROW(cudaDevAttrComputePreemptionSupported, 90, computePreemptionSupported, 1) \
  ROW(cudaDevAttrCanUseHostPointerForRegisteredMem, 91, canUseHostPointerForRegisteredMem, 1) \
  ROW(cudaDevAttrCooperativeLaunch, 95, cooperativeLaunch, 1) \
  ROW(cudaDevAttrCooperativeMultiDeviceLaunch, 96, cooperativeMultiDeviceLaunch, 0) \
  ROW(cudaDevAttrHostRegisterSupported, 99, hostRegisterSupported, 1) \
  ROW(cudaDevAttrPageableMemoryAccessUsesHostPageTables, 100, pageableMemoryAccessUsesHostPageTables, 0) \
  ROW(cudaDevAttrDirectManagedMemAccessFromHost, 101, directManagedMemAccessFromHost, 0) \
  ROW(cudaDevAttrMaxBlocksPerMultiprocessor, 106, maxBlocksPerMultiProcessor, model.blocks_per_sm) \
  ROW(cudaDevAttrMaxPersistingL2CacheSize, 108, persistingL2CacheMaxSize, 0) \
  ROW(cudaDevAttrMaxAccessPolicyWindowSize, 109, accessPolicyMaxWindowSize, 0) \
  ROW(cudaDevAttrMemoryPoolsSupported, 115, memoryPoolsSupported, 1) \
  ROW(cudaDevAttrClusterLaunch, 120, clusterLaunch, 0)

#define OPBOOK_SIZE_PROPERTIES(ROW) \
  ROW(cudaDevAttrMaxSharedMemoryPerBlock, 8, sharedMemPerBlock, kDefaultSharedBytes) \
  ROW(cudaDevAttrTotalConstantMemory, 9, totalConstMem, kMaxConstantBytes) \
  ROW(cudaDevAttrMaxPitch, 11, memPitch, INT32_MAX) \
  ROW(cudaDevAttrTextureAlignment, 14, textureAlignment, kPitchBytes) \
  ROW(cudaDevAttrTexturePitchAlignment, 51, texturePitchAlignment, 32) \
  ROW(cudaDevAttrMaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor, model.shared_bytes_per_sm) \
  ROW(cudaDevAttrMaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin, model.max_shared_bytes) \
  ROW(cudaDevAttrReservedSharedMemoryPerBlock, 111, reservedSharedMemPerBlock, model.reserved_shared_bytes())

#define OPBOOK_AXIS_PROPERTIES(ROW) \
  ROW(cudaDevAttrMaxBlockDimX, 2, maxThreadsDim[0], kMaxThreads) \
  ROW(cudaDevAttrMaxBlockDimY, 3, maxThreadsDim[1], kMaxThreads) \
  ROW(cudaDevAttrMaxBlockDimZ, 4, maxThreadsDim[2], kMaxBlockZ) \
  ROW(cudaDevAttrMaxGridDimX, 5, maxGridSize[0], kMaxGridX) \
  ROW(cudaDevAttrMaxGridDimY, 6, maxGridSize[1], kMaxGridYZ) \
  ROW(cudaDevAttrMaxGridDimZ, 7, maxGridSize[2], kMaxGridYZ)

#define OPBOOK_PROPERTIES(ROW) \
  OPBOOK_INT_PROPERTIES(ROW) OPBOOK_SIZE_PROPERTIES(ROW) OPBOOK_AXIS_PROPERTIES(ROW)
// clang-format on

enum cudaDeviceAttr { OPBOOK_PROPERTIES(OPBOOK_ENUMERATOR) };

typedef struct CUuuid_st {
  char bytes[16];
} cudaUUID_t;

#define OPBOOK_INT_MEMBER(attribute, number, member, value) int member;
#define OPBOOK_SIZE_MEMBER(attribute, number, member, value) size_t member;

struct cudaDeviceProp {
  char name[256];
  cudaUUID_t uuid;
  size_t totalGlobalMem;
  int maxThreadsDim[3], maxGridSize[3];
  OPBOOK_INT_PROPERTIES(OPBOOK_INT_MEMBER)
  OPBOOK_SIZE_PROPERTIES(OPBOOK_SIZE_MEMBER)
  // Those of surfaces, of layers and of three dimensions are 0, since the simulator lacks them.
  size_t surfaceAlignment;
  int maxTexture1D, maxTexture1DLinear, maxTexture2D[2], maxTexture3D[3];
  int maxTexture1DLayered[2], maxTexture2DLayered[3];
};
