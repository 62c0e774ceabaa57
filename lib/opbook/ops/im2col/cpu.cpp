// im2col and col2im on the CPU. A thread takes whole planes. Once a plane is shifted for each
// column of the window, every row of the columns is a plain copy of one of its rows.
#include <opbook/cpu.h>

#include "shifted.h"

using namespace opbook;

// `image` is (N, C, H, W), and `columns` is (N * C, taps, Ho, Wo).
struct Job {
  Tensor image, columns;
  Window window;
};

// Calls body(row of the columns, row of the shifted plane). The latter is null over the padding.
template <class Format, class Body>
OPBOOK_INLINE void for_each_row(const Job& job, int64_t plane, ShiftedPlane<Format>& shifted,
                                const Body& body) {
  const Window& window = job.window;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const int64_t down = tap / window.columns.kernel, across = tap % window.columns.kernel;
    for (int64_t i = 0; i < job.columns.size[2]; ++i) {
      const int64_t source = window.rows.source(i, down, job.image.size[2]);
      body(Line<Format>(job.columns, job.columns.offset({plane, tap, i, 0})),
           source < 0 ? nullptr : shifted.row(source, across));
    }
  }
}

template <class Format, class Body>
void for_each_plane(const Job& job, const Body& body) {
  const int64_t planes = job.columns.size[0];
  if (planes == 0) return;
  parallel_for(planes, grain_for(job.columns.numel() / planes), [&](int64_t begin, int64_t end) {
    ShiftedPlane<Format> shifted(job.image, job.window.columns, job.columns.size[3]);
    for (int64_t plane = begin; plane < end; ++plane) body(plane, shifted);
  });
}

template <class T>
void im2col(View<const T> image, View<T> columns, Window window) {
  const Job job{image, columns, window};
  using Format = FormatOf<T>;
  using V = VectorFor<Format>;
  const std::vector<V> zeros(ceil_div(job.columns.size[3], kLanes<V>));
  for_each_plane<Format>(job, [&](int64_t plane, ShiftedPlane<Format>& shifted) {
    shifted.spread(plane);
    for_each_row(job, plane, shifted, [&](Line<Format> line, const V* row) OPBOOK_FLAT {
      line.write(reinterpret_cast<const RealOf<Format>*>(row ? row : zeros.data()));
    });
  });
}

template <class T>
void col2im(View<T> image, View<const T> columns, Window window) {
  const Job job{image, columns, window};
  using Format = FormatOf<T>;
  using V = VectorFor<Format>;
  for_each_plane<Format>(job, [&](int64_t plane, ShiftedPlane<Format>& shifted) {
    shifted.clear();
    for_each_row(job, plane, shifted, [&](Line<Format> line, V* row) OPBOOK_FLAT {
      if (!row) return;
      along_row<V>(job.columns.size[3], line.step() == 1, [&]<int known>(int64_t at) OPBOOK_FLAT {
        *row++ += line.template get<known>(at);
      });
    });
    shifted.fold(plane);
  });
}
