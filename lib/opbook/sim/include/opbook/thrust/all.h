// What each of Thrust's headers stands for here.
#pragma once
#define THRUST_VERSION 200700

#include <algorithm>
#include <cfloat>
#include <iostream>

#include "functional.h"
#include "vectors.h"
