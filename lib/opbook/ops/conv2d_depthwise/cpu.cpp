// Depthwise convolution on the CPU: each pass becomes stencils, and the layout and the planes'
// shape pick their kernel.
#include "by_channels.h"
#include "by_planes.h"
#include "by_rows.h"
#include "three_by_three.h"

namespace opbook::depthwise {

template <class Format>
void apply(const Job& job, bool is_backward) {
  if ((is_backward ? job.x : job.y).numel() == 0) return;
  if (three_by_three::suits<Format>(job)) return three_by_three::apply<Format>(job, is_backward);
  const bool is_channels_last = by_channels::suits<Format>(job);
  if (!is_channels_last && by_planes::suits<Format>(job)) {
    return by_planes::apply<Format>(job, is_backward);
  }
  for_each_few_stencils(job, is_backward, [&](const std::vector<Stencil>& stencils) {
    if (!is_channels_last) return by_rows::apply<Format>(job, stencils);
    for (const Stencil& stencil : stencils) by_channels::apply<Format>(job, stencil);
  });
}

// For so few products, planning a stencil would take longer than they do.
constexpr int64_t kTinyProducts = 1024;

template <class Format>
void convolve_directly(const Job& job) {
  const Tensor &x = job.x, &y = job.y;
  const Axis<int64_t>&down = job.window.rows, &across = job.window.columns;
  for (int64_t plane = 0; plane < y.size[0] * y.size[1]; ++plane) {
    const int64_t n = plane / y.size[1], filter = plane % y.size[1];
    const int64_t c = filter / filters_per_channel(job);
    for (int64_t i = 0; i < y.size[2]; ++i) {
      for (int64_t j = 0; j < y.size[3]; ++j) {
        RealOf<Format> sum = job.bias_of<Format>(filter);
        for (int64_t a = 0; a < down.kernel; ++a) {
          for (int64_t b = 0; b < across.kernel; ++b) {
            const int64_t row = down.source(i, a, x.size[2]),
                          column = across.source(j, b, x.size[3]);
            if (row < 0 || column < 0) continue;
            sum += job.tap<Format>(filter, a * across.kernel + b) *
                   get<Format>(x, {n, c, row, column});
          }
        }
        put<Format>(y, {n, filter, i, j}, sum);
      }
    }
  }
}

}  // namespace opbook::depthwise

using namespace opbook;
using namespace opbook::depthwise;

template <class T>
void forward(View<const T> x, View<const T> weight, View<const T> bias, View<T> y, Window window) {
  const Job job{x, weight, y, bias, window};
  const bool is_tiny = y.numel() <= kTinyProducts / window.taps();
  is_tiny ? convolve_directly<FormatOf<T>>(job) : apply<FormatOf<T>>(job, false);
}

template <class T>
void input_gradient(View<T> grad_x, View<const T> weight, View<const T> grad_y, Window window) {
  apply<FormatOf<T>>({grad_x, weight, grad_y, {}, window}, true);
}

template <class T>
void weight_gradient(View<const T> x, View<const T> grad_y, View<T> sums, View<acc_t<T>> partials,
                     Window window) {
  using Format = FormatOf<T>;
  const SumsJob job{x, grad_y, View<T>{sums.data, {1, 1, 1, sums.numel()}, {0, 0, 0, 1}}, partials,
                    window};
  if (grad_y.numel() > 0) {
    three_by_three::suits<Format>(job) ? three_by_three::sum_each_sample<Format>(job)
    : by_channels::suits<Format>(job)  ? by_channels::sum_each_sample<Format>(job)
    : by_planes::suits<Format>(job)    ? by_planes::sum_each_sample<Format>(job)
                                       : by_rows::sum_each_sample<Format>(job);
  }
  sum_partials<Format>(job.partials, x.size[0], job.sums);
}
