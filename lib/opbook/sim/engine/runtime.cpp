// The engine is one library, which programs link and Python loads. docs/engine.md explains it.
#include "api/devices.h"
#include "api/framework.h"
#include "api/kernels.h"
#include "api/pools.h"
#include "api/transfers.h"
#include "calls.h"
#include "narrow_floats.h"
