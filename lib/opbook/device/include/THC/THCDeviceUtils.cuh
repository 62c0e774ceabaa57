// The old name, which only torch's CUDA builds have.
#include <ATen/cuda/DeviceUtils.cuh>
