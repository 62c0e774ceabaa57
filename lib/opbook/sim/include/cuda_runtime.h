// Included before every simulated source, as nvcc includes NVIDIA's.
#pragma once

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <opbook/sim/arithmetic.h>
#include <opbook/sim/cooperation.h>
#include <opbook/sim/host.h>
#include <opbook/sim/narrow.h>
#include <opbook/sim/vectors.h>

[[noreturn]] inline void __trap() { opbook::sim::opbook_trap(); }
