// Depthwise convolution on the GPU: each pass takes tiles where they suit.
#include "direct.h"
#include "tiled.h"

namespace opbook::depthwise {

template <class Format>
bool convolve_in_tiles(const Job& job, void* stream) {
  const Tiling tiling(job.window, job.y.size[2], job.y.size[3]);
  if (!tiled::suits(job, tiling)) return false;
  const int64_t tiles = job.y.size[0] * job.y.size[1] * tiling.count();
  launch(tiled::convolve<Format>, tiles, tiling.threads(), stream, job, tiling);
  return true;
}

template <class Format>
void convolve(const Job& job, void* stream) {
  if (convolve_in_tiles<Format>(job, stream)) return;
  launch_a_thread_each(direct::convolve_cells<Format>, job.y.elements(), stream, job);
}

template <class Format>
void pass_back(const Job& job, void* stream) {
  const bool is_a_convolution = job.window.rows.stride == 1 && job.window.columns.stride == 1 &&
                                job.x.size[1] == job.y.size[1];
  if (is_a_convolution && convolve_in_tiles<Format>(tiled::turned(job), stream)) return;
  launch_a_thread_each(direct::gather_gradients<Format>, job.x.elements(), stream, job);
}

template <class Format>
void sum_products(const SumsJob& job, void* stream) {
  const int64_t planes = job.y.size[0] * job.y.size[1];
  if (const Tiling tiling(job.window, job.y.size[2], job.y.size[3]); tiled::suits(job, tiling)) {
    launch(tiled::sum_each_sample<Format>, planes, tiling.threads(), stream, job, tiling);
  } else {
    const int threads = whole_warps_for(ceil_div(job.y.size[2] * job.y.size[3], 4));
    launch(direct::sum_each_sample<Format>, planes, threads, stream, job);
  }
  sum_partials<Format>(job.partials, job.x.size[0], job.sums, stream);
}

OPBOOK_PASS(forward, Job, convolve)
OPBOOK_PASS(input_gradient, Job, pass_back)
OPBOOK_PASS(weight_gradient, SumsJob, sum_products)

}  // namespace opbook::depthwise
