#define CURAND_KERNEL_H_
#include <curand.h>
