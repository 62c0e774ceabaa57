// Sources include this for its version. The simulator lacks the driver API that it declares.
#pragma once

#include <stdint.h>
#include <stdlib.h>

#define CUDA_VERSION 12080
