// The job that `binding.h` hands to `cpu.cpp` or `cuda.cu`: one rule, swept over every plane.
#pragma once

#include <opbook/rule.h>

namespace opbook::pooling {

// Mirrored so that it looks up and left, each of the 12 directions is one of three patterns:
//
//     . 2        2 .        1 2
//     1 c        1 c        . c
//
// So the first neighbour is left or diagonal, and the second is up or diagonal.
struct Direction {
  bool flip_rows, flip_columns, first_is_diagonal, second_is_diagonal;

  // From the (row, column) offsets of the first neighbour and the second.
  static Direction from_offsets(const int64_t* offsets) {
    const int64_t first_row = offsets[0], first_column = offsets[1];
    const int64_t second_row = offsets[2], second_column = offsets[3];
    return {first_row + second_row > 0, first_column + second_column > 0, first_row != 0,
            second_column != 0};
  }

  Direction reversed() const {
    return {!flip_rows, !flip_columns, first_is_diagonal, second_is_diagonal};
  }
};

// An absent input reads as ones, and an absent output is not written.
template <template <class> class Rule>
struct Job : Operands<Rule> {
  using Operands<Rule>::kInputs, Operands<Rule>::kOutputs;
  static constexpr int kFields = kInputs > kOutputs ? kInputs : kOutputs;

  Direction direction;
  Tensor seams;  // scratch memory, for the GPU alone
  int64_t planes = this->size[0] * this->size[1], rows = this->size[2], columns = this->size[3];

  // `tensors` holds the rule's inputs, then its outputs, then the seams.
  Job(const Tensor* tensors, Direction direction)
      : Operands<Rule>(tensors), direction(direction), seams(tensors[kInputs + kOutputs]) {}
};

}  // namespace opbook::pooling
