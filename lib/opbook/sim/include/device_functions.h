#include <cuda_runtime.h>  // which has all that the simulator has of this header
