// Depthwise convolution on the CPU: each pass becomes stencils, and the layout picks their kernel.
#include "by_channels.h"
#include "by_rows.h"

namespace opbook::depthwise {

template <class Format>
void apply(const Job& job, const std::vector<Stencil>& stencils) {
  if (stencils.empty() || stencils[0].to.elements() == 0) return;
  if (!by_channels::suits<Format>(stencils[0])) return by_rows::apply<Format>(job, stencils);
  for (const Stencil& stencil : stencils) by_channels::apply<Format>(job, stencil);
}

template <class Format>
void convolve(const Job& job, void* /* stream */) {
  apply<Format>(job, {forward_stencil(job)});
}

template <class Format>
void pass_back(const Job& job, void* /* stream */) {
  constexpr size_t kAtOnce = 9;  // each needs its own work space
  std::vector<Stencil> stencils;
  for (int64_t row = 0; row < least(job.window.rows.stride, job.x.size[2]); ++row) {
    for (int64_t column = 0; column < least(job.window.columns.stride, job.x.size[3]); ++column) {
      stencils.push_back(backward_stencil(job, row, column));
      if (stencils.size() == kAtOnce) apply<Format>(job, std::exchange(stencils, {}));
    }
  }
  apply<Format>(job, stencils);
}

template <class Format>
void sum_products(const SumsJob& job, void* stream) {
  if (const Stencil stencil = forward_stencil(job); job.y.elements() > 0) {
    by_channels::suits<Format>(stencil) ? by_channels::sum_each_sample<Format>(job, stencil)
                                        : by_rows::sum_each_sample<Format>(job, stencil);
  }
  sum_partials<Format>(job.partials, job.x.size[0], job.sums, stream);
}

OPBOOK_PASS(forward, Job, convolve)
OPBOOK_PASS(input_gradient, Job, pass_back)
OPBOOK_PASS(weight_gradient, SumsJob, sum_products)

}  // namespace opbook::depthwise
