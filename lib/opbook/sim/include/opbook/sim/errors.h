// CUDA's error codes, with the numbers and the texts that programs test for and print.
#pragma once

// clang-format off
#define OPBOOK_ERRORS(ERROR) \
  ERROR(cudaSuccess, 0, "no error") \
  ERROR(cudaErrorInvalidValue, 1, "invalid argument") \
  ERROR(cudaErrorMemoryAllocation, 2, "out of memory") \
  ERROR(cudaErrorInitializationError, 3, "initialization error") \
  ERROR(cudaErrorCudartUnloading, 4, "driver shutting down") \
  ERROR(cudaErrorInvalidConfiguration, 9, "invalid configuration argument") \
  ERROR(cudaErrorInvalidPitchValue, 12, "invalid pitch argument") \
  ERROR(cudaErrorInvalidSymbol, 13, "invalid device symbol") \
  ERROR(cudaErrorInvalidHostPointer, 16, "invalid host pointer") \
  ERROR(cudaErrorInvalidDevicePointer, 17, "invalid device pointer") \
  ERROR(cudaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy") \
  ERROR(cudaErrorInsufficientDriver, 35, \
        "CUDA driver version is insufficient for CUDA runtime version") \
  ERROR(cudaErrorDevicesUnavailable, 46, "CUDA-capable device(s) is/are busy or unavailable") \
  ERROR(cudaErrorIncompatibleDriverContext, 49, "incompatible driver context") \
  ERROR(cudaErrorMissingConfiguration, 52, "__global__ function call is not configured") \
  ERROR(cudaErrorPriorLaunchFailure, 53, "unspecified launch failure in prior launch") \
  ERROR(cudaErrorInvalidDeviceFunction, 98, "invalid device function") \
  ERROR(cudaErrorNoDevice, 100, "no CUDA-capable device is detected") \
  ERROR(cudaErrorInvalidDevice, 101, "invalid device ordinal") \
  ERROR(cudaErrorStartupFailure, 127, "startup failure in cuda runtime") \
  ERROR(cudaErrorInvalidKernelImage, 200, "device kernel image is invalid") \
  ERROR(cudaErrorDeviceUninitialized, 201, "invalid device context") \
  ERROR(cudaErrorNoKernelImageForDevice, 209, \
        "no kernel image is available for execution on the device") \
  ERROR(cudaErrorECCUncorrectable, 214, "uncorrectable ECC error encountered") \
  ERROR(cudaErrorUnsupportedLimit, 215, "limit is not supported on this architecture") \
  ERROR(cudaErrorDeviceAlreadyInUse, 216, \
        "exclusive-thread device already in use by a different thread") \
  ERROR(cudaErrorPeerAccessUnsupported, 217, \
        "peer access is not supported between these two devices") \
  ERROR(cudaErrorInvalidPtx, 218, "a PTX JIT compilation failed") \
  ERROR(cudaErrorUnsupportedPtxVersion, 222, \
        "the provided PTX was compiled with an unsupported toolchain.") \
  ERROR(cudaErrorInvalidSource, 300, "device kernel image is invalid") \
  ERROR(cudaErrorFileNotFound, 301, "file not found") \
  ERROR(cudaErrorSharedObjectSymbolNotFound, 302, "shared object symbol not found") \
  ERROR(cudaErrorSharedObjectInitFailed, 303, "shared object initialization failed") \
  ERROR(cudaErrorOperatingSystem, 304, "OS call failed or operation not supported on this OS") \
  ERROR(cudaErrorInvalidResourceHandle, 400, "invalid resource handle") \
  ERROR(cudaErrorIllegalState, 401, "the operation cannot be performed in the present state") \
  ERROR(cudaErrorSymbolNotFound, 500, "named symbol not found") \
  ERROR(cudaErrorNotReady, 600, "device not ready") \
  ERROR(cudaErrorIllegalAddress, 700, "an illegal memory access was encountered") \
  ERROR(cudaErrorLaunchOutOfResources, 701, "too many resources requested for launch") \
  ERROR(cudaErrorLaunchTimeout, 702, "the launch timed out and was terminated") \
  ERROR(cudaErrorLaunchIncompatibleTexturing, 703, "launch uses incompatible texturing mode") \
  ERROR(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is already enabled") \
  ERROR(cudaErrorPeerAccessNotEnabled, 705, "peer access has not been enabled") \
  ERROR(cudaErrorSetOnActiveProcess, 708, "cannot set while device is active in this process") \
  ERROR(cudaErrorContextIsDestroyed, 709, "context is destroyed") \
  ERROR(cudaErrorAssert, 710, "device-side assert triggered") \
  ERROR(cudaErrorTooManyPeers, 711, "peer mapping resources exhausted") \
  ERROR(cudaErrorHostMemoryAlreadyRegistered, 712, \
        "part or all of the requested memory range is already mapped") \
  ERROR(cudaErrorHostMemoryNotRegistered, 713, \
        "pointer does not correspond to a registered memory region") \
  ERROR(cudaErrorHardwareStackError, 714, "hardware stack error") \
  ERROR(cudaErrorIllegalInstruction, 715, "an illegal instruction was encountered") \
  ERROR(cudaErrorMisalignedAddress, 716, "misaligned address") \
  ERROR(cudaErrorInvalidAddressSpace, 717, \
        "operation not supported on global/shared address space") \
  ERROR(cudaErrorInvalidPc, 718, "invalid program counter") \
  ERROR(cudaErrorLaunchFailure, 719, "unspecified launch failure") \
  ERROR(cudaErrorCooperativeLaunchTooLarge, 720, "too many blocks in cooperative launch") \
  ERROR(cudaErrorNotPermitted, 800, "operation not permitted") \
  ERROR(cudaErrorNotSupported, 801, "operation not supported") \
  ERROR(cudaErrorSystemNotReady, 802, "system not yet initialized") \
  ERROR(cudaErrorSystemDriverMismatch, 803, \
        "system has unsupported display driver / cuda driver combination") \
  ERROR(cudaErrorTimeout, 909, "wait operation timed out") \
  ERROR(cudaErrorUnknown, 999, "unknown error")

// These never come here, but a program's own table of names may list them all.
#define OPBOOK_OTHER_ERRORS(ERROR) \
  ERROR(cudaErrorProfilerDisabled, 5) ERROR(cudaErrorProfilerNotInitialized, 6) \
  ERROR(cudaErrorProfilerAlreadyStarted, 7) ERROR(cudaErrorProfilerAlreadyStopped, 8) \
  ERROR(cudaErrorInvalidTexture, 18) ERROR(cudaErrorInvalidTextureBinding, 19) \
  ERROR(cudaErrorInvalidChannelDescriptor, 20) ERROR(cudaErrorAddressOfConstant, 22) \
  ERROR(cudaErrorTextureFetchFailed, 23) ERROR(cudaErrorTextureNotBound, 24) \
  ERROR(cudaErrorSynchronizationError, 25) ERROR(cudaErrorInvalidFilterSetting, 26) \
  ERROR(cudaErrorInvalidNormSetting, 27) ERROR(cudaErrorMixedDeviceExecution, 28) \
  ERROR(cudaErrorNotYetImplemented, 31) ERROR(cudaErrorMemoryValueTooLarge, 32) \
  ERROR(cudaErrorStubLibrary, 34) ERROR(cudaErrorCallRequiresNewerDriver, 36) \
  ERROR(cudaErrorInvalidSurface, 37) ERROR(cudaErrorDuplicateVariableName, 43) \
  ERROR(cudaErrorDuplicateTextureName, 44) ERROR(cudaErrorDuplicateSurfaceName, 45) \
  ERROR(cudaErrorLaunchMaxDepthExceeded, 65) ERROR(cudaErrorLaunchFileScopedTex, 66) \
  ERROR(cudaErrorLaunchFileScopedSurf, 67) ERROR(cudaErrorSyncDepthExceeded, 68) \
  ERROR(cudaErrorLaunchPendingCountExceeded, 69) ERROR(cudaErrorDeviceNotLicensed, 102) \
  ERROR(cudaErrorSoftwareValidityNotEstablished, 103) ERROR(cudaErrorMapBufferObjectFailed, 205) \
  ERROR(cudaErrorUnmapBufferObjectFailed, 206) ERROR(cudaErrorArrayIsMapped, 207) \
  ERROR(cudaErrorAlreadyMapped, 208) ERROR(cudaErrorAlreadyAcquired, 210) \
  ERROR(cudaErrorNotMapped, 211) ERROR(cudaErrorNotMappedAsArray, 212) \
  ERROR(cudaErrorNotMappedAsPointer, 213) ERROR(cudaErrorInvalidGraphicsContext, 219) \
  ERROR(cudaErrorNvlinkUncorrectable, 220) ERROR(cudaErrorJitCompilerNotFound, 221) \
  ERROR(cudaErrorJitCompilationDisabled, 223) ERROR(cudaErrorUnsupportedExecAffinity, 224) \
  ERROR(cudaErrorUnsupportedDevSideSync, 225) ERROR(cudaErrorContained, 226) \
  ERROR(cudaErrorLossyQuery, 402) ERROR(cudaErrorTensorMemoryLeak, 721) \
  ERROR(cudaErrorCompatNotSupportedOnDevice, 804) ERROR(cudaErrorMpsConnectionFailed, 805) \
  ERROR(cudaErrorMpsRpcFailure, 806) ERROR(cudaErrorMpsServerNotReady, 807) \
  ERROR(cudaErrorMpsMaxClientsReached, 808) ERROR(cudaErrorMpsMaxConnectionsReached, 809) \
  ERROR(cudaErrorMpsClientTerminated, 810) ERROR(cudaErrorCdpNotSupported, 811) \
  ERROR(cudaErrorCdpVersionMismatch, 812) ERROR(cudaErrorStreamCaptureUnsupported, 900) \
  ERROR(cudaErrorStreamCaptureInvalidated, 901) ERROR(cudaErrorStreamCaptureMerge, 902) \
  ERROR(cudaErrorStreamCaptureUnmatched, 903) ERROR(cudaErrorStreamCaptureUnjoined, 904) \
  ERROR(cudaErrorStreamCaptureIsolation, 905) ERROR(cudaErrorStreamCaptureImplicit, 906) \
  ERROR(cudaErrorCapturedEvent, 907) ERROR(cudaErrorStreamCaptureWrongThread, 908) \
  ERROR(cudaErrorGraphExecUpdateFailure, 910) ERROR(cudaErrorExternalDevice, 911) \
  ERROR(cudaErrorInvalidClusterSize, 912) ERROR(cudaErrorFunctionNotLoaded, 913) \
  ERROR(cudaErrorInvalidResourceType, 914) ERROR(cudaErrorInvalidResourceConfiguration, 915) \
  ERROR(cudaErrorApiFailureBase, 10000)
// clang-format on

#define OPBOOK_NUMBERED(name, number) name = number,
#define OPBOOK_ENUMERATOR(name, number, ...) OPBOOK_NUMBERED(name, number)
enum cudaError { OPBOOK_ERRORS(OPBOOK_ENUMERATOR) OPBOOK_OTHER_ERRORS(OPBOOK_NUMBERED) };
using cudaError_t = cudaError;
