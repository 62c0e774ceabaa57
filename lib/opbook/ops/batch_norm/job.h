// Batch norm's arithmetic on the CPU. Both passes have the same two stages:
//
//   add up   two sums over each channel: of some a, and of a * (x - centre)
//   apply    a formula to each element, whose coefficients follow from the sums
//
// In forward, a is x - centre, and the centre is the channel's first element. Raw squares would
// cancel where the mean is large. In backward, a is the upstream gradient and the centre the mean.
// Replicas run one stage at a time, and talk in between.
#pragma once

#include <opbook/tensor.h>

#include <cmath>

namespace opbook::batch_norm {

// V is a number, or a SIMD vector.
template <class V>
struct Channel {
  V centre, scale, shift;
  V slope, offset;  // of the gradient that goes by way of the statistics

  OPBOOK_INLINE V normalized(V x) const { return (x - centre) * scale + shift; }
  // Lets `value` through where a ReLU is open. So NaN passes, as it does in PyTorch.
  OPBOOK_INLINE V gated(V value, V x) const { return normalized(x) <= 0 ? V{} : value; }
};

// x, grad_y and out are (N, C, H, W). The weight and bias may be absent, and have the dtype to
// compute in. The rest is float64, with a column for each channel.
struct Job {
  Tensor x, grad_y, out;  // out is y, or x's gradient. Without it there is nothing to apply
  Tensor weight, bias;
  Tensor statistics;  // the mean, and the biased variance
  Tensor sums;        // backward's, which are the gradients of the bias and the weight
  double eps;
  bool is_backward, adds_up, has_relu;
  bool is_training;  // x's gradient then has a part that goes by way of the statistics

  OPBOOK_INLINE int64_t channels() const { return x.size[1]; }
  OPBOOK_INLINE int64_t count() const { return x.size[0] * x.size[2] * x.size[3]; }
  bool is_channels_last() const { return x.stride[1] == 1 && channels() > 1; }

  OPBOOK_INLINE double mean(int64_t c) const { return cell(statistics, 0, c); }

  // Ends the first stage.
  OPBOOK_INLINE void record(int64_t c, double centre, double sum, double products) const {
    if (is_backward) {
      cell(sums, 0, c) = sum;
      cell(sums, 1, c) = count() ? products * inverse_deviation(c) : 0;
    } else {
      const double n = count() ? count() : 1, variance = (products - sum * sum / n) / n;
      cell(statistics, 0, c) = centre + sum / n;
      cell(statistics, 1, c) = variance < 0 ? 0 : variance;
    }
  }

  template <class Real>
  OPBOOK_INLINE Channel<Real> channel(int64_t c, bool has_sums) const {
    const double inverse = inverse_deviation(c), scale = parameter<Real>(weight, c, 1) * inverse;
    double slope = 0, offset = 0;
    if (has_sums && is_backward && is_training) {
      slope = -scale * inverse * cell(sums, 1, c) / count();
      offset = -scale * cell(sums, 0, c) / count();
    }
    // What the mean loses when it is rounded goes into the constant terms.
    const Real centre = mean(c);
    const double lost = mean(c) - centre, shift = parameter<Real>(bias, c, 0) - lost * scale;
    return {centre, Real(scale), Real(shift), Real(slope), Real(offset - lost * slope)};
  }

  // Makes each plane one long row, if every tensor allows it.
  void join_rows() {
    Tensor* const images[] = {&x, &grad_y, &out};
    for (const Tensor* image : images) {
      const bool is_even = image->stride[2] == image->stride[3] * image->size[3];
      if (image->data && image->size[3] > 1 && !is_even) return;
    }
    for (Tensor* image : images) {
      if (image->size[3] == 1) image->stride[3] = image->stride[2];
      image->size[3] *= image->size[2], image->size[2] = 1;
    }
  }

 private:
  static OPBOOK_INLINE double& cell(const Tensor& table, int row, int64_t c) {
    return static_cast<double*>(table.data)[row * table.stride[2] + c * table.stride[3]];
  }

  template <class Real>
  static OPBOOK_INLINE double parameter(const Tensor& tensor, int64_t c, double absent) {
    return tensor.data ? static_cast<const Real*>(tensor.data)[c * tensor.stride[3]] : absent;
  }

  OPBOOK_INLINE double inverse_deviation(int64_t c) const {
    return 1 / sqrt(cell(statistics, 1, c) + eps);
  }
};

// What each stage does with one element. It is apart from the job so that it fits in registers.
template <bool is_backward>
struct Formulas {
  bool has_relu, is_training;

  explicit OPBOOK_INLINE Formulas(const Job& job)
      : has_relu(job.has_relu), is_training(job.is_training) {}

  template <class V>
  OPBOOK_INLINE V through_relu(const Channel<V>& channel, V x, V value) const {
    return has_relu ? channel.gated(value, x) : value;
  }

  template <class V>
  OPBOOK_INLINE V out(const Channel<V>& channel, V x, V grad_y) const {
    if (!is_backward) return through_relu(channel, x, channel.normalized(x));
    const V direct = through_relu(channel, x, grad_y) * channel.scale;
    return is_training ? direct + ((x - channel.centre) * channel.slope + channel.offset) : direct;
  }
};

}  // namespace opbook::batch_norm
