// im2col and col2im on the GPU. `image` is (N, C, H, W), and `columns` is (N * C, taps, Ho, Wo).
//
// A tap's plane is the image, shifted by a cell or two, and shifted accesses straddle sectors. So a
// block takes a band of whole rows, which lie end to end in memory. It copies them to shared memory
// as they are, shifts them there, and copies the result out as it is.
//
// In both directions a thread owns what it writes. So col2im gathers the patches that cover its
// pixel, and needs no atomics.
#include <opbook/common.h>

using namespace opbook;

constexpr int kUsualSharedBytes = 16 * 1024, kMaxSharedBytes = 48 * 1024;

struct Bands {
  Axis<int> down, across;
  int height, width, out_height, out_width;
  int rows, count;  // of what the block writes: a band's rows, and a plane's bands
  int room;         // elements of shared memory for the taps of one row of the window
};

template <class T>
__global__ void im2col_bands(const T* image, T* columns, Bands bands) {
  extern __shared__ float4 shared[];
  const auto [down, across, height, width, out_height, out_width, band_rows, count, room] = bands;
  const int64_t plane = blockIdx.x / count;
  const int top = blockIdx.x % count * band_rows, rows = min(band_rows, out_height - top);
  const int taps = down.kernel * across.kernel, places = out_height * out_width;

  const int highest = top * down.stride - down.padding, first = min(max(highest, 0), height);
  const int end =
      min(highest + (rows - 1) * down.stride + (down.kernel - 1) * down.dilation + 1, height);
  const T* from = image + (plane * height + first) * width;
  T* to = columns + plane * taps * places + top * out_width;
  T* shifted = reinterpret_cast<T*>(shared) + misalignment(to);
  T* pixels = reinterpret_cast<T*>(shared) + down.kernel * room + misalignment(from);
  copy_rows(pixels, width, from, width, max(end - first, 0), width);
  __syncthreads();

  const int pitch = pitch_like<T>(places, rows * out_width);
  for (int cell = threadIdx.x; cell < rows * out_width; cell += blockDim.x) {
    const int i = top + cell / out_width, j = cell % out_width;
    for (int a = 0; a < down.kernel; ++a) {
      for (int b = 0; b < across.kernel; ++b) {
        const int row = down.source(i, a, height), column = across.source(j, b, width);
        const bool is_padding = row < 0 || column < 0;
        shifted[(a * across.kernel + b) * pitch + cell] =
            is_padding ? T(0.0f) : pixels[(row - first) * width + column];
      }
    }
  }
  __syncthreads();
  copy_rows(to, places, shifted, pitch, taps, rows * out_width);
}

template <class T>
__global__ void col2im_bands(T* image, const T* columns, Bands bands) {
  extern __shared__ float4 shared[];
  const auto [down, across, height, width, out_height, out_width, band_rows, count, room] = bands;
  const int64_t plane = blockIdx.x / count;
  const int top = blockIdx.x % count * band_rows, rows = min(band_rows, height - top);
  const int places = out_height * out_width;

  // Each row of the window reaches the band from other rows of its taps' planes. This table has
  // where row 0 of those planes would lie in shared memory, and their pitch there.
  int2* table = reinterpret_cast<int2*>(shared);
  T* patches = reinterpret_cast<T*>(shared + (down.kernel + 1) / 2);
  for (int a = 0; a < down.kernel; ++a) {
    const int first = down.first_to_reach(top, a, out_height);
    const int cells = (down.first_to_reach(top + rows, a, out_height) - first) * out_width;
    const T* from =
        columns + (plane * down.kernel + a) * across.kernel * places + first * out_width;
    const int start = a * room + misalignment(from), pitch = pitch_like<T>(places, cells);
    copy_rows(patches + start, pitch, from, places, across.kernel, cells);
    if (threadIdx.x == 0) table[a] = {start - first * out_width, pitch};
  }
  __syncthreads();

  T* to = image + (plane * height + top) * width;
  T* pixels = patches + down.kernel * room + misalignment(to);
  for (int cell = threadIdx.x; cell < rows * width; cell += blockDim.x) {
    const int row = top + cell / width, column = cell % width;
    acc_t<T> sum = 0;
    for (int a = 0; a < down.kernel; ++a) {
      const int i = down.reader(row, a, out_height);
      const int2 where = table[a];
      for (int b = 0; i >= 0 && b < across.kernel; ++b) {
        const int j = across.reader(column, b, out_width);
        if (j >= 0) sum += acc_t<T>(patches[where.x + b * where.y + i * out_width + j]);
      }
    }
    pixels[cell] = sum;
  }
  __syncthreads();
  copy_rows(to, width, pixels, width, rows, width);
}

// For any strides, and for rows that do not fit in shared memory.
template <class T>
__global__ void im2col_strided(View<const T> image, View<T> columns, Window window) {
  const int64_t channels = image.size[1], height = columns.size[2], width = columns.size[3];
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t at = first; at < columns.size[0] * height * width;
       at += int64_t{gridDim.x} * blockDim.x) {
    const int64_t plane = at / (height * width), i = at / width % height, j = at % width;
    const int64_t n = plane / channels, c = plane % channels;
    for (int64_t a = 0, tap = 0; a < window.rows.kernel; ++a) {
      for (int64_t b = 0; b < window.columns.kernel; ++b, ++tap) {
        const int64_t row = window.rows.source(i, a, image.size[2]);
        const int64_t column = window.columns.source(j, b, image.size[3]);
        columns(plane, tap, i, j) = row < 0 || column < 0 ? T(0.0f) : image(n, c, row, column);
      }
    }
  }
}

template <class T>
__global__ void col2im_strided(View<T> image, View<const T> columns, Window window) {
  const int64_t height = image.size[2], width = image.size[3];
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t at = first; at < image.numel(); at += int64_t{gridDim.x} * blockDim.x) {
    const int64_t plane = at / (height * width), row = at / width % height, column = at % width;
    acc_t<T> sum = 0;
    for (int64_t a = 0; a < window.rows.kernel; ++a) {
      const int64_t i = window.rows.reader(row, a, columns.size[2]);
      for (int64_t b = 0; i >= 0 && b < window.columns.kernel; ++b) {
        const int64_t j = window.columns.reader(column, b, columns.size[3]);
        if (j >= 0) sum += acc_t<T>(columns(plane, a * window.columns.kernel + b, i, j));
      }
    }
    image.data[at] = sum;  // it is new, and so contiguous
  }
}

// Cuts what is written into bands. Returns the shared bytes of one, or 0 if bands do not suit.
template <class T, class Image, class Columns>
int plan_bands(Bands& bands, Image image, Columns columns, Window window, bool writes_image) {
  const Axis<int64_t> down = window.rows, across = window.columns;
  const int64_t height = image.size[2], width = image.size[3], out_width = columns.size[3];
  const bool is_small = fits_int((height + 2 * down.padding + down.stride) * (width + 1)) &&
                        fits_int(width + 2 * across.padding + across.stride) &&
                        fits_int(columns.numel());
  if (!is_small || image.numel() == 0 || !image.is_contiguous() || !columns.is_contiguous())
    return 0;

  // Each part has packs to spare, since it starts as far from alignment as its source.
  auto room = [&](int64_t rows) {
    const int64_t cells = (writes_image ? ceil_div(rows, down.stride) : rows) * out_width;
    return (across.kernel * (ceil_div(cells, kPack<T>) + 1) + 1) * kPack<T>;
  };
  auto bytes = [&](int64_t rows) -> int64_t {
    const int64_t reach = (rows - 1) * down.stride + (down.kernel - 1) * down.dilation + 1;
    const int64_t pixels = (writes_image ? rows : min(reach, height)) * width;
    return (down.kernel * room(rows) + pixels) * sizeof(T) + down.kernel * sizeof(int2) + 32;
  };
  const int64_t written = writes_image ? height : columns.size[2];
  int64_t rows = min(written, int64_t{256});
  while (rows > 1 && bytes(rows) > kUsualSharedBytes) --rows;
  rows = ceil_div(written, ceil_div(written, rows));  // of equal heights
  const int64_t count = ceil_div(written, rows);
  if (bytes(rows) > kMaxSharedBytes || !fits_int(count * columns.size[0])) return 0;
  auto narrow = [](Axis<int64_t> a) -> Axis<int> {
    return {int(a.kernel), int(a.stride), int(a.padding), int(a.dilation)};
  };
  bands = {narrow(down),   narrow(across), int(height), int(width),     int(columns.size[2]),
           int(out_width), int(rows),      int(count),  int(room(rows))};
  return bytes(rows);
}

template <class T>
void im2col(View<const T> image, View<T> columns, Window window, cudaStream_t stream) {
  if (columns.numel() == 0) return;
  Bands bands;
  if (const int bytes = plan_bands<T>(bands, image, columns, window, false)) {
    const int threads = threads_for(bands.rows * bands.out_width);
    im2col_bands<<<columns.size[0] * bands.count, threads, bytes, stream>>>(image.data,
                                                                            columns.data, bands);
  } else {
    const int blocks = blocks_for(columns.numel() / window.taps());
    im2col_strided<<<blocks, kMaxThreads, 0, stream>>>(image, columns, window);
  }
  check(cudaGetLastError());
}

template <class T>
void col2im(View<T> image, View<const T> columns, Window window, cudaStream_t stream) {
  if (image.numel() == 0) return;
  Bands bands;
  if (const int bytes = plan_bands<T>(bands, image, columns, window, true)) {
    const int threads = threads_for(bands.rows * bands.width);
    col2im_bands<<<columns.size[0] * bands.count, threads, bytes, stream>>>(image.data,
                                                                            columns.data, bands);
  } else {
    col2im_strided<<<blocks_for(image.numel()), kMaxThreads, 0, stream>>>(image, columns, window);
  }
  check(cudaGetLastError());
}
