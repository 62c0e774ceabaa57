// What Python calls: a function for each rule, with its inputs and then its outputs. An absent
// input reads as ones, and an absent output is not written. `cpu.cpp` and `cuda.cu` each define
// `sweep`, and then include this file.
#pragma once

using namespace opbook;
using namespace opbook::pooling;

// The offsets of the first neighbour and of the second.
struct Neighbours {
  static constexpr int kOpbookIntegers = 4;
  int64_t first_row, first_column, second_row, second_column;

  Direction forward() const {
    return {first_row + second_row > 0, first_column + second_column > 0, first_row != 0,
            second_column != 0};
  }
  Direction backward() const {
    return Neighbours{-first_row, -first_column, -second_row, -second_column}.forward();
  }
};

// The tensors that are present have one shape.
template <template <class> class Rule, class Real, class First, class... Others>
void run(Direction direction, View<double> seams, Stream stream, View<First> first,
         View<Others>... others) {
  if (first.numel() > 0) sweep<Rule, Real>(direction, first.size, seams, stream, first, others...);
}

template <class T>
void max_forward(View<const T> x, View<T> y, View<uint8_t> winners, View<double> seams,
                 Neighbours neighbours, Stream stream) {
  run<Max, acc_t<T>>(neighbours.forward(), seams, stream, x, y, winners);
}

template <class T>
void guided_max_forward(View<const T> x, View<const T> guide, View<T> y, View<uint8_t> winners,
                        View<double> seams, Neighbours neighbours, Stream stream) {
  run<GuidedMax, acc_t<T>>(neighbours.forward(), seams, stream, x, guide, y, winners);
}

template <class T>
void select_forward(View<const T> x, View<const T> guide, View<T> y, View<uint8_t> winners,
                    View<double> seams, Neighbours neighbours, Stream stream) {
  run<Select, acc_t<T>>(neighbours.forward(), seams, stream, x, guide, y, winners);
}

template <class T>
void mean_forward(View<const T> x, View<const T> guide, View<T> y, View<double> seams,
                  Neighbours neighbours, Stream stream) {
  run<Mean, double>(neighbours.forward(), seams, stream, x, guide, y);
}

template <class T>
void max_slope(View<const T> x, View<const T> guide, View<acc_t<T>> slope, View<double> seams,
               Neighbours neighbours, Stream stream) {
  run<MaxSlope, acc_t<T>>(neighbours.forward(), seams, stream, x, guide, slope);
}

template <class T>
void mean_slopes(View<const T> x, View<const T> guide, View<const T> grad_y, View<double> grad_sum,
                 View<double> grad_count, View<double> sum_slope, View<double> count_slope,
                 View<double> seams, Neighbours neighbours, Stream stream) {
  run<MeanSlopes, double>(neighbours.forward(), seams, stream, x, guide, grad_y, grad_sum,
                          grad_count, sum_slope, count_slope);
}

template <class T>
void winner_backward(View<const T> grad_y, View<const uint8_t> winners, View<T> grad_x,
                     View<double> seams, Neighbours neighbours, Stream stream) {
  run<WinnerBackward, acc_t<T>>(neighbours.backward(), seams, stream, grad_y, winners, grad_x);
}

template <class T>
void guided_max_backward(View<const T> grad_y, View<const uint8_t> winners, View<const T> guide,
                         View<const acc_t<T>> slope, View<T> grad_x, View<acc_t<T>> grad_guide,
                         View<double> seams, Neighbours neighbours, Stream stream) {
  run<GuidedMaxBackward, acc_t<T>>(neighbours.backward(), seams, stream, grad_y, winners, guide,
                                   slope, grad_x, grad_guide);
}

template <class T>
void mean_backward(View<const double> grad_sum, View<const T> guide, View<const double> grad_count,
                   View<const double> sum_slope, View<const double> count_slope, View<T> grad_x,
                   View<double> grad_guide, View<double> seams, Neighbours neighbours,
                   Stream stream) {
  run<MeanBackward, double>(neighbours.backward(), seams, stream, grad_sum, guide, grad_count,
                            sum_slope, count_slope, grad_x, grad_guide);
}
