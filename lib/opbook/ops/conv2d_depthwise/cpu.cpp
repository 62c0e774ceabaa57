// Depthwise convolution on the CPU: each pass picks the kernel for its tensors' layout.
#include "by_channels.h"
#include "by_rows.h"

namespace opbook::depthwise {

template <class Format>
void convolve(const Job& job, void* /* stream */) {
  by_channels::suits<Format>(job) ? by_channels::convolve<Format>(job)
                                  : by_rows::convolve<Format>(job);
}

template <class Format>
void pass_back(const Job& job, void* /* stream */) {
  by_channels::suits<Format>(job) ? by_channels::pass_back<Format>(job)
                                  : by_rows::pass_back<Format>(job);
}

template <class Format>
void sum_products(const SumsJob& job, void* stream) {
  by_channels::suits<Format>(job) ? by_channels::sum_each_sample<Format>(job)
                                  : by_rows::sum_each_sample<Format>(job);
  sum_partials<Format>(job.partials, job.x.size[0], job.sums, stream);
}

OPBOOK_PASS(forward, Job, convolve)
OPBOOK_PASS(input_gradient, Job, pass_back)
OPBOOK_PASS(weight_gradient, SumsJob, sum_products)

}  // namespace opbook::depthwise
