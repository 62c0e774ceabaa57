// For the device's pass over a source. As a flag it would rule out a precompiled header.
#define __CUDA_ARCH__ 750
