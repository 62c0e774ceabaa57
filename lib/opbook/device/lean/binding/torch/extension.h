// torch's header without its C++ front end, such as torch::nn: see compiling.py.
#pragma once

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/python_headers.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/cuda.h>
#include <torch/types.h>
#include <torch/version.h>
