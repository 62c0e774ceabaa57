// im2col and col2im on the GPU. In both a thread owns what it writes, and neighbouring threads
// write neighbouring cells. So col2im gathers the patches that cover its pixel, and needs no
// atomics.
#include <opbook/halo.h>

#include "job.h"

namespace opbook::im2col {

template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    copy_tiles(const __grid_constant__ Job job, const __grid_constant__ Tiling tiling) {
  __shared__ RealOf<Format> patch[kPatchCells];
  const Tensor& columns = job.columns;
  const int width = job.window.columns.kernel;
  const int64_t tiles = tiling.count();
  for (int64_t item = blockIdx.x; item < columns.size[0] * tiles; item += gridDim.x) {
    const Rectangle outputs = tiling.outputs(item % tiles), inputs = tiling.inputs(outputs);
    inputs.load<Format>(patch, job.image, item / tiles);
    __syncthreads();
    for (int tap = 0; tap < columns.size[1]; ++tap) {
      const int64_t start = columns.offset({item / tiles, tap, outputs.top, outputs.left});
      outputs.for_each([&](int i, int j) {
        put<Format>(columns, start + i * columns.stride[2] + j * columns.stride[3],
                    patch[tiling.source(inputs, i, j, tap / width, tap % width)]);
      });
    }
    __syncthreads();  // before the next tile writes over it
  }
}

// Where tiles do not fit. A thread takes one place of the window, and copies all its taps.
template <class Format>
__global__ void copy_patches(const __grid_constant__ Job job) {
  const Tensor &image = job.image, &columns = job.columns;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t size[4] = {image.size[0], image.size[1], columns.size[2], columns.size[3]};
  const int64_t places = columns.elements() / columns.size[1];
  for (int64_t place = own_index(); place < places; place += grid_threads()) {
    const auto [n, c, i, j] = position_of(place, size).index;
    for (int64_t a = 0, tap = 0; a < down.kernel; ++a) {
      for (int64_t b = 0; b < across.kernel; ++b, ++tap) {
        const int64_t row = down.source(i, a, image.size[2]);
        const int64_t column = across.source(j, b, image.size[3]);
        const bool is_padding = row < 0 || column < 0;
        put<Format>(columns, columns.offset({n * size[1] + c, tap, i, j}),
                    is_padding ? 0 : get<Format>(image, image.offset({n, c, row, column})));
      }
    }
  }
}

template <class Format>
__global__ void add_patches(const __grid_constant__ Job job) {
  const Tensor &image = job.image, &columns = job.columns;
  const Axis &down = job.window.rows, &across = job.window.columns;
  for (int64_t pixel = own_index(); pixel < image.elements(); pixel += grid_threads()) {
    const auto [n, c, row, column] = position_of(pixel, image.size).index;
    RealOf<Format> sum = 0;
    for (int64_t a = 0; a < down.kernel; ++a) {
      const int64_t i = down.reader(row, a, columns.size[2]);
      for (int64_t b = 0; i >= 0 && b < across.kernel; ++b) {
        const int64_t j = across.reader(column, b, columns.size[3]), tap = a * across.kernel + b;
        if (j >= 0) sum += get<Format>(columns, columns.offset({n * image.size[1] + c, tap, i, j}));
      }
    }
    put<Format>(image, image.offset({n, c, row, column}), sum);
  }
}

template <class Format>
void unfold(const Job& job, void* stream) {
  const Tensor& columns = job.columns;
  if (const Tiling tiling(job.window, columns.size[2], columns.size[3]); tiling.fits()) {
    launch(copy_tiles<Format>, columns.size[0] * tiling.count(), tiling.threads(), stream, job,
           tiling);
  } else {
    launch_a_thread_each(copy_patches<Format>, columns.elements() / job.window.taps(), stream, job);
  }
}

template <class Format>
void fold(const Job& job, void* stream) {
  launch_a_thread_each(add_patches<Format>, job.image.elements(), stream, job);
}

OPBOOK_PASS(to_columns, Job, unfold)
OPBOOK_PASS(to_image, Job, fold)

}  // namespace opbook::im2col
