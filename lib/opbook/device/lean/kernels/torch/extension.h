// Stands in for torch's header in a file that binds nothing to Python: see compiling.py.
#pragma once

#include <torch/cuda.h>
#include <torch/types.h>
#include <torch/version.h>
