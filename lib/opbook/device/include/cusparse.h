#include <opbook/nvidia_types.h>
