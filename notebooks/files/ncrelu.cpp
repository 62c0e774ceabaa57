// Lesson 01. x is N rows of C numbers, and y is N rows of 2 * C.
#include "ncrelu.h"

#include <cstdint>

// extern "C" keeps the function's name as it is, so that Python can look it up.
extern "C" void ncrelu_dense(const double* x, double* y, int64_t N, int64_t C) {
  for (int64_t n = 0; n < N; ++n) {
    for (int64_t c = 0; c < C; ++c) {
      y[n * 2 * C + c] = positive_part(x[n * C + c]);
      y[n * 2 * C + C + c] = negative_part(x[n * C + c]);
    }
  }
}
