// Tiles for a sliding window on the GPU. A block copies the inputs of a tile of outputs into shared
// memory: the tile's own, and a halo around them. Each is then fetched once, not once for each tap.
#pragma once

#include "cuda.h"
#include "window.h"

namespace opbook {

constexpr int kTileRows = 32, kTileColumns = 64, kPatchCells = 2560;

struct Rectangle {
  int64_t top, left;
  int rows, columns;

  // Calls body(i, j) on each cell, from the given warps. A warp takes a row, so that its accesses
  // lie side by side, in global memory and in shared.
  template <class Body>
  __device__ __forceinline__ void for_each(int warp, int warps, const Body& body) const {
    for (int i = warp; i < rows; i += warps) {
      for (int j = threadIdx.x % kWarp; j < columns; j += kWarp) body(i, j);
    }
  }

  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    for_each(threadIdx.x / kWarp, blockDim.x / kWarp, body);
  }

  // Copies this part of a plane to `cells`, row after row. What lies outside the plane is zero.
  template <class Format>
  __device__ void load(RealOf<Format>* cells, const Tensor& image, int64_t plane) const {
    const int64_t start = image.plane_offset(plane);
    const int skew = left & (kWarp - 1);  // keeps a warp from straddling sectors
    Rectangle{top, left, rows, columns + skew}.for_each([&](int i, int skewed) {
      const int j = skewed - skew;
      if (j < 0) return;
      const int64_t row = top + i, column = left + j;
      const bool is_inside =
          row >= 0 && row < image.size[2] && column >= 0 && column < image.size[3];
      cells[i * columns + j] =
          is_inside ? get<Format>(image, start + row * image.stride[2] + column * image.stride[3])
                    : 0;
    });
  }
};

// Cuts a plane of outputs into tiles whose inputs fit in `kPatchCells`.
class Tiling {
 public:
  Tiling(const Window& window, int64_t height, int64_t width)
      : window_(window), height_(height), width_(width), columns_(least(width, kTileColumns)) {
    if (height == 0 || width < kWarp / 2) return;  // most of each warp would idle
    const int64_t patch_rows = kPatchCells / reach(window.columns, columns_);
    int64_t most = least(height, kTileRows);
    while (most > 0 && reach(window.rows, most) > patch_rows) --most;
    if (most > 0) rows_ = ceil_div(height, ceil_div(height, most));
  }

  // If not, use a kernel without tiles.
  bool fits() const { return rows_ > 0; }
  int threads() const { return whole_warps_for(rows_ * kWarp); }
  OPBOOK_INLINE int64_t count() const {
    return ceil_div(height_, rows_) * ceil_div(width_, columns_);
  }

  __device__ Rectangle outputs(int64_t tile) const {
    const int64_t across = ceil_div(width_, columns_);
    const int64_t top = tile / across * rows_, left = tile % across * columns_;
    return {top, left, int(least(rows_, height_ - top)), int(least(columns_, width_ - left))};
  }

  __device__ Rectangle inputs(const Rectangle& outputs) const {
    const Axis &down = window_.rows, &across = window_.columns;
    return {outputs.top * down.stride - down.padding, outputs.left * across.stride - across.padding,
            int(reach(down, outputs.rows)), int(reach(across, outputs.columns))};
  }

  // Where in the inputs output (i, j) of a tile reads through tap (a, b).
  __device__ __forceinline__ int source(const Rectangle& inputs, int i, int j, int a, int b) const {
    const Axis &down = window_.rows, &across = window_.columns;
    return (i * int(down.stride) + a * int(down.dilation)) * inputs.columns +
           j * int(across.stride) + b * int(across.dilation);
  }

 private:
  static OPBOOK_INLINE int64_t reach(const Axis& axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

  Window window_;
  int64_t height_, width_, columns_, rows_ = 0;
};

}  // namespace opbook
