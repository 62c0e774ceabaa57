// Depthwise convolution on the CPU: each pass becomes stencils, and the layout and the planes'
// shape pick their kernel.
#include "by_channels.h"
#include "by_planes.h"
#include "by_rows.h"

namespace opbook::depthwise {

template <class Format>
void apply(const Job& job, bool is_backward) {
  if ((is_backward ? job.x : job.y).elements() == 0) return;
  const bool is_channels_last = by_channels::suits<Format>(job);
  if (!is_channels_last && by_planes::suits<Format>(job)) {
    return by_planes::apply<Format>(job, is_backward);
  }
  for_each_few_stencils(job, is_backward, [&](const std::vector<Stencil>& stencils) {
    if (!is_channels_last) return by_rows::apply<Format>(job, stencils);
    for (const Stencil& stencil : stencils) by_channels::apply<Format>(job, stencil);
  });
}

template <class Format>
void convolve(const Job& job, void* /* stream */) {
  apply<Format>(job, false);
}

template <class Format>
void pass_back(const Job& job, void* /* stream */) {
  apply<Format>(job, true);
}

template <class Format>
void sum_products(const SumsJob& job, void* stream) {
  if (job.y.elements() > 0) {
    by_channels::suits<Format>(job) ? by_channels::sum_each_sample<Format>(job)
    : by_planes::suits<Format>(job) ? by_planes::sum_each_sample<Format>(job)
                                    : by_rows::sum_each_sample<Format>(job);
  }
  sum_partials<Format>(job.partials, job.x.size[0], job.sums, stream);
}

OPBOOK_PASS(forward, Job, convolve)
OPBOOK_PASS(input_gradient, Job, pass_back)
OPBOOK_PASS(weight_gradient, SumsJob, sum_products)

}  // namespace opbook::depthwise
