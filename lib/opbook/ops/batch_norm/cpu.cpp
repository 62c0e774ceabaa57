// Batch norm on the CPU. Both passes have the same two stages, and replicas talk in between:
//
//   add up   two sums over each channel: of some a, and of a * (x - centre)
//   apply    a formula to each element, whose coefficients follow from the sums
//
// In forward, a is x - centre, and the centre is the channel's first element. Raw squares would
// cancel where the mean is large. In backward, a is the upstream gradient and the centre the mean.
// The sums are kept in float64, and their order does not depend on the number of threads.
#include <cmath>

#include <opbook/cpu.h>

using namespace opbook;

// V is a number, or a SIMD vector.
template <class V>
struct Channel {
  V centre, scale, shift;
  V slope, offset;  // of the gradient that goes by way of the statistics

  OPBOOK_INLINE V normalized(V x) const { return (x - centre) * scale + shift; }
  // Lets `value` through where a ReLU is open. So NaN passes, as it does in PyTorch.
  OPBOOK_INLINE V gated(V value, V x, bool has_relu) const {
    return !has_relu ? value : normalized(x) <= 0 ? V{} : value;
  }
};

// The weight and the bias may be absent. The tables are (2, C).
template <class Real>
struct Layer {
  View<const Real> weight, bias;
  View<double> statistics;  // the mean, and the biased variance
  View<double> sums;        // backward's, which are the gradients of the bias and the weight
  double eps;
  int64_t channels, count;  // the latter of a channel's elements
  bool has_relu;
  bool is_training;  // x's gradient then has a part that goes by way of the statistics

  double mean(int64_t c) const { return statistics(0, 0, 0, c); }
  double inverse_deviation(int64_t c) const { return 1 / sqrt(statistics(0, 0, 1, c) + eps); }

  // Ends the first stage.
  void record(int64_t c, double centre, double sum, double products) const {
    if (sums.data) {
      sums(0, 0, 0, c) = sum;
      sums(0, 0, 1, c) = count ? products * inverse_deviation(c) : 0;
    } else {
      const double n = count ? count : 1, variance = (products - sum * sum / n) / n;
      statistics(0, 0, 0, c) = centre + sum / n;
      statistics(0, 0, 1, c) = variance < 0 ? 0 : variance;
    }
  }

  Channel<Real> channel(int64_t c, bool has_sums) const {
    const double inverse = inverse_deviation(c);
    const double scale = (weight.data ? weight(0, 0, 0, c) : 1) * inverse;
    const double slope = has_sums ? -scale * inverse * sums(0, 0, 1, c) / count : 0;
    const double offset = has_sums ? -scale * sums(0, 0, 0, c) / count : 0;
    // What the mean loses when it is rounded goes into the constant terms.
    const Real centre = mean(c);
    const double lost = mean(c) - centre, shift = (bias.data ? bias(0, 0, 0, c) : 0) - lost * scale;
    return {centre, Real(scale), Real(shift), Real(slope), Real(offset - lost * slope)};
  }

  // Lane i is for channel `first + i * step`.
  template <class V>
  Channel<V> in_lanes(int64_t first, int step, bool has_sums) const {
    Channel<V> all = {};
    Channel<Real> one;
    for (int lane = 0; lane < kLanes<V> && first + lane * step < channels; ++lane) {
      if (lane == 0 || step) one = channel(first + lane * step, has_sums);
      all.centre[lane] = one.centre, all.scale[lane] = one.scale, all.shift[lane] = one.shift;
      all.slope[lane] = one.slope, all.offset[lane] = one.offset;
    }
    return all;
  }
};

// The two stages, on a tile of `rows` rows from the `first`. `lanes_at(start)` tells them which
// channels lie at that place in a row. They go down the tile, so a sum stays in a register.
template <class Format, bool is_backward>
struct Stages {
  using Real = RealOf<Format>;
  using V = VectorFor<Format>;
  using Doubles = VectorFor<PlainFormat<double>>;
  using Narrow = Vector<Real, kLanes<Doubles>>;

  struct Adder {
    Doubles sum, products, centre;
    Channel<Narrow> channel;
  };

  Layer<Real> layer;
  Tensor x, grad_y, out;  // out is y, or x's gradient

  // Lane i is for channel `first + i * step`, whose first element lies at `stride` times that.
  Adder adder(int64_t first, int step, int64_t stride) const {
    Adder adder = {};
    for (int64_t lane = 0, c = first; lane < kLanes<Doubles> && c < layer.channels;
         ++lane, c += step) {
      adder.centre[lane] = is_backward   ? layer.mean(c)
                           : layer.count ? get<Format>(x.elements<Format>() + c * stride)
                                         : 0;
    }
    if (is_backward && layer.has_relu)
      adder.channel = layer.template in_lanes<Narrow>(first, step, false);
    return adder;
  }

  Channel<V> channels(int64_t first, int step) const {
    return layer.template in_lanes<V>(first, step, is_backward && layer.is_training);
  }

  // Lanes past the row's end get `fill` for x, which must make them add nothing.
  OPBOOK_INLINE void add_up(Position first, int64_t rows, Real fill, const auto& fetch,
                            const auto& lanes_at) const {
    const Line<Format, Narrow> xs(x, x.offset(first)), gradients(grad_y, grad_y.offset(first));
    const bool is_dense = x.stride[3] == 1 && (!is_backward || grad_y.stride[3] == 1);
    const int64_t x_pitch = x.stride[2], grad_pitch = grad_y.stride[2];
    const bool has_relu = layer.has_relu;
    along_row<Narrow>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      Adder& adder = lanes_at(at);
      Doubles sum = adder.sum, products = adder.products;
      const Doubles centre = adder.centre;
      for (int64_t i = 0; i < rows; ++i) {
        fetch(at * rows + i * kLanes<Narrow>);
        const Narrow value = xs.moved_by(i * x_pitch).template get<known>(at, fill);
        const Doubles centred = convert<double>(value) - centre;
        Doubles a = centred;
        if constexpr (is_backward) {
          const Narrow gradient = gradients.moved_by(i * grad_pitch).template get<known>(at);
          a = convert<double>(adder.channel.gated(gradient, value, has_relu));
        }
        sum += a, products += a * centred;
      }
      adder.sum = sum, adder.products = products;
    });
  }

  OPBOOK_INLINE void apply(Position first, int64_t rows, const auto& fetch,
                           const auto& lanes_at) const {
    const Line<Format> xs(x, x.offset(first)), gradients(grad_y, grad_y.offset(first)),
        results(out, out.offset(first));
    const bool is_dense =
        x.stride[3] == 1 && out.stride[3] == 1 && (!is_backward || grad_y.stride[3] == 1);
    const int64_t x_pitch = x.stride[2], grad_pitch = grad_y.stride[2], out_pitch = out.stride[2];
    const bool has_relu = layer.has_relu, is_training = layer.is_training;
    along_row<V>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      const Channel<V>& channel = lanes_at(at);
      for (int64_t i = 0; i < rows; ++i) {
        fetch(at * rows + i * kLanes<V>);
        const V value = xs.moved_by(i * x_pitch).template get<known>(at);
        V result = is_backward ? gradients.moved_by(i * grad_pitch).template get<known>(at)
                               : channel.normalized(value);
        result = channel.gated(result, value, has_relu);
        if (is_backward) result *= channel.scale;
        if (is_backward && is_training)
          result += (value - channel.centre) * channel.slope + channel.offset;
        results.moved_by(i * out_pitch).template put<known>(at, result);
      }
    });
  }

  // Memory can serve other streams while a stage works on its own. This returns a function that
  // asks for an element of the inputs, or of the output, counted from `at`.
  template <bool inputs, bool output, bool is_near = false>
  OPBOOK_INLINE auto ahead(Position at, int64_t elements = 0) const {
    auto start = [&](const Tensor& tensor) {
      return tensor.elements<Format>() + tensor.offset(at) + elements;
    };
    return [x = start(x), grad_y = start(is_backward ? grad_y : x),
            out = start(out.data ? out : x)](int64_t element) OPBOOK_FLAT {
      if (inputs) prefetch<is_near>(x + element);
      if (inputs && is_backward) prefetch<is_near>(grad_y + element);
      if (output) prefetch<is_near>(out + element);
    };
  }

  // A vector takes neighbouring cells, and a thread whole channels. It runs both stages on a
  // channel before it takes the next, so the second stage finds it in the cache.
  void channel_by_channel(bool adds_up) const {
    parallel_for(layer.channels, grain_for(layer.count), [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        auto for_each_row = [&](auto body) OPBOOK_FLAT {
          for (int64_t n = 0; layer.count && n < x.size[0]; ++n) {
            for (int64_t i = 0; i < x.size[2]; ++i) body(Position{n, c, i, 0});
          }
        };
        if (adds_up) {
          Adder own = adder(c, 0, x.stride[1]);
          for_each_row([&](Position row) OPBOOK_FLAT {
            add_up(row, 1, own.centre[0], ahead<false, true>(row),
                   [&](int64_t) -> auto& { return own; });
          });
          layer.record(c, own.centre[0], sum_of_lanes(own.sum), sum_of_lanes(own.products));
        }
        if (!out.data) continue;
        const Channel<V> channel = channels(c, 0);
        for_each_row([&](Position row) OPBOOK_FLAT {
          const Position next{row.index[0], min(c + 1, end - 1), row.index[2], 0};
          apply(row, 1, ahead<true, false>(next), [&](int64_t) -> auto& { return channel; });
        });
      }
    });
  }

  // For channels-last memory, seen as (N, H, W, C). A vector takes neighbouring channels, and a
  // thread pieces of the pixels.
  void pixel_by_pixel(bool adds_up) const {
    constexpr int64_t kMaxPieces = 64, kTilePixels = 8, kNarrow = kLanes<Doubles>;
    const int64_t pixels = std::max(ceil_div(layer.count, kMaxPieces), grain_for(layer.channels));
    const int64_t pieces = ceil_div(layer.count, pixels),
                  lead = std::max<int64_t>(4096 / sizeof(typename Format::Bits),
                                           kTilePixels * x.stride[2]);
    auto for_each_tile = [&](int64_t piece, auto body) OPBOOK_FLAT {
      int64_t pixel = piece * pixels;
      for (const int64_t end = min(pixel + pixels, layer.count); pixel < end;) {
        Position at = position_of(pixel * layer.channels, x.size);
        for (int64_t left = min(end - pixel, x.size[2] - at.index[2]), count; left > 0;
             left -= count) {
          body(at, count = min(kTilePixels, left));
          pixel += count, at.index[2] += count;
        }
      }
    };

    if (adds_up) {
      std::vector<Adder> blank;
      for (int64_t c = 0; c < layer.channels; c += kNarrow) blank.push_back(adder(c, 1, 1));
      std::vector<std::vector<Adder>> partials(pieces);
      parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece) {
          Adder* const adders = (partials[piece] = blank).data();
          for_each_tile(piece, [&](Position at, int64_t count) OPBOOK_FLAT {
            add_up(at, count, 0, ahead<true, false, true>(at, lead),
                   [adders](uint64_t c) -> auto& { return adders[c / kNarrow]; });
          });
        }
      });
      for (const std::vector<Adder>& piece : partials) {
        for (size_t at = 0; at < blank.size(); ++at)
          blank[at].sum += piece[at].sum, blank[at].products += piece[at].products;
      }
      for (int64_t c = 0; c < layer.channels; ++c) {
        const Adder& total = blank[c / kNarrow];
        layer.record(c, total.centre[c % kNarrow], total.sum[c % kNarrow],
                     total.products[c % kNarrow]);
      }
    }
    if (!out.data) return;
    std::vector<Channel<V>> all;
    for (int64_t c = 0; c < layer.channels; c += kLanes<V>) all.push_back(channels(c, 1));
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        for_each_tile(piece, [&](Position at, int64_t count) OPBOOK_FLAT {
          apply(at, count, ahead<true, true, true>(at, lead),
                [first = all.data()](uint64_t c) -> auto& { return first[c / kLanes<V>]; });
        });
      }
    });
  }

  void run(bool adds_up) {
    const bool is_channels_last = x.stride[1] == 1 && layer.channels > 1;
    auto is_even = [](const Tensor& image) {
      return !image.data || image.size[3] == 1 || rows_adjoin(image);
    };
    const bool joins_rows = is_even(x) && is_even(grad_y) && is_even(out);
    for (Tensor* image : {&x, &grad_y, &out}) {
      int64_t *size = image->size, *stride = image->stride;
      if (joins_rows && size[3] == 1) stride[3] = stride[2];
      if (joins_rows) size[3] *= size[2], size[2] = 1;
      if (!is_channels_last) continue;
      std::rotate(size + 1, size + 2, size + 4), std::rotate(stride + 1, stride + 2, stride + 4);
      if (size[2] == 1)
        std::swap(size[0], size[2]), std::swap(stride[0], stride[2]);  // tiles of samples
    }
    is_channels_last ? pixel_by_pixel(adds_up) : channel_by_channel(adds_up);
  }
};

// Backward if there is a `grad_y`. It applies if there is an `out`.
template <class T>
void normalize(View<const T> x, View<const T> grad_y, View<T> out, View<const acc_t<T>> weight,
               View<const acc_t<T>> bias, View<double> statistics, View<double> sums,
               View<double> partials, double eps, bool is_backward, bool adds_up, bool has_relu,
               bool is_training) {
  const int64_t count = x.size[0] * x.size[2] * x.size[3];
  const Layer<acc_t<T>> layer{weight,    bias,  statistics, sums,       eps,
                              x.size[1], count, has_relu,   is_training};
  is_backward ? Stages<FormatOf<T>, true>{layer, x, grad_y, out}.run(adds_up)
              : Stages<FormatOf<T>, false>{layer, x, grad_y, out}.run(adds_up);
}
