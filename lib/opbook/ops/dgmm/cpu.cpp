// Diagonal products on the CPU. A thread takes pieces of 32 rows, and goes along each row.
#include <opbook/cpu.h>

using namespace opbook;

constexpr int kPiece = 32;  // rows

// One loop serves both passes: out = in * d, with d along the rows or down the columns.
//
// In backward `in` is the upstream gradient, `out` is x's gradient, and d is conjugated. The same
// sweep sums in * conj(x) for d's gradient, so the upstream gradient is read only once.
struct Job {
  Tensor in, d, out;
  Tensor x, grad_d, partials;  // if d needs a gradient
  int parts;                   // a complex number is two neighbours in a row
  bool is_left, is_backward, needs_sums;

  int64_t rows() const { return in.size[2]; }
};

constexpr int real_part(int lane, int) { return lane & ~1; }
constexpr int imaginary_part(int lane, int) { return lane | 1; }
constexpr int other_part(int lane, int) { return lane ^ 1; }
constexpr int alternating(int lane, int lanes) { return lane % 2 * lanes; }
constexpr int first_pair(int lane, int) { return lane % 2; }

// `signs` is (-1, 1, -1, 1, ...) for a * b, and the opposite for a * conj(b).
template <bool is_complex, class V>
OPBOOK_INLINE V times(V a, V b, V signs) {
  if (!is_complex) return a * b;
  return a * rearrange<real_part>(b) +
         rearrange<other_part>(a) * (signs * rearrange<imaginary_part>(b));
}

// Every 64 terms go into a wider total, so that a long row loses no more than a short one.
template <class V>
struct LongSum {
  V recent = {};
  Vector<double, kLanes<V>> total = {};
  unsigned terms = 0;

  OPBOOK_INLINE void add(V term) {
    recent += term;
    if (++terms % 64 == 0) total += convert<double>(recent), recent = V{};
  }
  double lane(int index) const { return total[index] + recent[index]; }
};

template <class Format, bool is_complex>
void scale_piece(const Job& job, int64_t piece) {
  using V = VectorFor<Format>;
  using Real = RealOf<Format>;
  const Real sign = job.is_backward ? -1 : 1;
  const V signs = rearrange<alternating>(splat<V>(-sign), splat<V>(sign));
  const Line<Format> d(job.d, 0);
  const Line<PlainFormat<Real>> column_sums(job.partials, piece * job.partials.stride[2]);
  const int64_t first = piece * kPiece, length = job.in.size[3];
  const bool is_left = job.is_left, needs_sums = job.needs_sums;

  for (int64_t row = first; row < min(first + kPiece, job.rows()); ++row) {
    auto line = [&](const Tensor& tensor) { return Line<Format>(tensor, row * tensor.stride[2]); };
    const Line<Format> in = line(job.in), out = line(job.out), x = line(job.x);
    const V from_row = is_left ? d.get(row * job.parts) : V{};
    const V factor = is_complex ? rearrange<first_pair>(from_row) : splat<V>(from_row[0]);
    LongSum<V> row_sum;
    const bool is_dense =
        in.step() == 1 && (is_left || d.step() == 1) && (!needs_sums || x.step() == 1);
    along_row<V>(length, is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      const V values = in.template get<known>(at);
      out.template put<known>(
          at, times<is_complex>(values, is_left ? factor : d.template get<known>(at), signs));
      if (!needs_sums) return;
      const V product = times<is_complex>(values, x.template get<known>(at), signs);
      if (is_left) {
        row_sum.add(product);
      } else {
        const V before = row == first ? V{} : column_sums.template get<known>(at);
        column_sums.template put<known>(at, before + product);
      }
    });
    for (int part = 0; needs_sums && is_left && part < job.parts; ++part) {
      double sum = 0;
      for (int lane = part; lane < kLanes<V>; lane += job.parts) sum += row_sum.lane(lane);
      static_cast<Real*>(job.partials.data)[row * job.parts + part] = sum;
    }
  }
}

template <class T>
void scale(View<const T> in, View<const T> d, View<T> out, View<const T> x, View<T> grad_d,
           View<acc_t<T>> partials, int parts, bool is_left, bool is_backward) {
  using Format = FormatOf<T>;
  const Job job{in, d, out, x, grad_d, partials, parts, is_left, is_backward, grad_d.numel() > 0};
  const int64_t pieces = job.in.numel() ? ceil_div(job.rows(), kPiece) : 0;
  parallel_for(pieces, grain_for(kPiece * job.in.size[3]), [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      job.parts == 2 ? scale_piece<Format, true>(job, piece)
                     : scale_piece<Format, false>(job, piece);
    }
  });
  // A row's sum is whole already.
  const int64_t partial_rows = job.is_left ? min(pieces, 1) : pieces;
  if (job.needs_sums) sum_partials<Format>(job.partials, partial_rows, job.grad_d);
}
